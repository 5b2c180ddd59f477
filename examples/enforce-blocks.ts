/**
 * Enforce fadebreaker's blocks in a quoting service. Copy this file; it needs only @aws-sdk/client-dynamodb.
 *
 * const blockList = new BlockList(createClient(), "the StateTable output of the stack");
 * const allowedIds = await blockList.filterAllowed(fillerIds, chainId); // before each request for quotes
 */

import { setTimeout as sleep } from "node:timers/promises";
import { type AttributeValue, BatchGetItemCommand, DynamoDBClient } from "@aws-sdk/client-dynamodb";

const MAX_BATCH_KEY_COUNT = 100; // DynamoDB rejects a larger BatchGetItem
const RETRY_DELAYS_MS = [0, 25, 100]; // before each attempt to read a batch's unprocessed keys

type Row = Record<string, AttributeValue | undefined>;

/** The SDK's default is no timeout, which would delay a quote indefinitely when DynamoDB is unreachable. */
export function createClient(): DynamoDBClient {
  return new DynamoDBClient({ maxAttempts: 1, requestHandler: { connectionTimeout: 300, socketTimeout: 300 } });
}

/** Return the later of the filler's block and its block on the chain. A missing attribute means not blocked. */
function getBlockEnd(row: Row | undefined, chainId: number | undefined): number {
  const chainEnd = chainId === undefined ? undefined : row?.chainBlocks?.M?.[chainId];
  return Math.max(Number(row?.blockUntilTimestamp?.N ?? 0), Number(chainEnd?.N ?? 0));
}

/** Safe for concurrent calls. Fails open: a filler whose row has never been read is allowed. */
export class BlockList {
  readonly #client: DynamoDBClient;
  readonly #tableName: string;
  readonly #cacheSeconds: number;
  readonly #clock: () => number; // epoch seconds
  readonly #rows = new Map<string, Row | undefined>();
  readonly #reads = new Map<string, { startedAt: number; completion: Promise<void> }>();

  constructor(client: DynamoDBClient, tableName: string, { cacheSeconds = 10, clock = () => Date.now() / 1000 } = {}) {
    this.#client = client;
    this.#tableName = tableName;
    this.#cacheSeconds = cacheSeconds;
    this.#clock = clock;
  }

  /** Return the fillers that may be asked for a quote on `chainId`. Without it, chain blocks are ignored. */
  async filterAllowed(fillerIds: readonly string[], chainId?: number): Promise<string[]> {
    const now = this.#clock();
    // A set, because DynamoDB rejects a batch that repeats a key.
    const staleIds = [...new Set(fillerIds)].filter(
      (fillerId) => (this.#reads.get(fillerId)?.startedAt ?? -Infinity) <= now - this.#cacheSeconds,
    );
    // A failed read is cached too, so that an outage delays quotes once in each `cacheSeconds`.
    const read = { startedAt: now, completion: this.#readRows(staleIds) };
    for (const fillerId of staleIds) this.#reads.set(fillerId, read);
    // Also await the reads of concurrent calls, so that every first call enforces blocks.
    await Promise.all(fillerIds.map((fillerId) => this.#reads.get(fillerId)?.completion));
    // A block ends without a write, so compare with the clock on every call.
    return fillerIds.filter((fillerId) => getBlockEnd(this.#rows.get(fillerId), chainId) <= now);
  }

  async #readRows(fillerIds: string[]): Promise<void> {
    try {
      for (let index = 0; index < fillerIds.length; index += MAX_BATCH_KEY_COUNT) {
        await this.#readBatch(new Set(fillerIds.slice(index, index + MAX_BATCH_KEY_COUNT)));
      }
    } catch (error) {
      console.error(`Cannot read table ${this.#tableName}; using the blocks last read`, error);
    }
  }

  async #readBatch(pendingIds: Set<string>): Promise<void> {
    for (const delayMs of RETRY_DELAYS_MS) {
      await sleep(delayMs);
      const request = {
        Keys: Array.from(pendingIds, (fillerId) => ({ hash: { S: fillerId } })),
        ProjectionExpression: "#hash, blockUntilTimestamp, chainBlocks",
        ExpressionAttributeNames: { "#hash": "hash" }, // a reserved word
      };
      const response = await this.#client.send(new BatchGetItemCommand({ RequestItems: { [this.#tableName]: request } }));
      const rows = new Map(response.Responses?.[this.#tableName]?.map((row) => [row.hash?.S, row]));
      const unprocessedIds = new Set(response.UnprocessedKeys?.[this.#tableName]?.Keys?.map((key) => key.hash?.S));
      for (const fillerId of pendingIds.difference(unprocessedIds)) this.#rows.set(fillerId, rows.get(fillerId));
      pendingIds = pendingIds.intersection(unprocessedIds);
      if (pendingIds.size === 0) return;
    }
    console.warn(`Table ${this.#tableName} left ${pendingIds.size} keys unprocessed`);
  }
}
