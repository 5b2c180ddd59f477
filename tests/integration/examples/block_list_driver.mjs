// Calls examples/enforce-blocks.ts for test_enforce_blocks.py. Each line of stdin and stdout is one JSON value.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { BlockList, createClient } from "../../../examples/enforce-blocks.ts";

const { DynamoDBClient } = createRequire(import.meta.resolve("../../../examples/"))("@aws-sdk/client-dynamodb");
let blockList, now;

const operations = {
  create({ endpoint, tableName, usesExampleClient }) {
    process.env.AWS_ENDPOINT_URL_DYNAMODB = endpoint;
    const client = usesExampleClient ? createClient() : new DynamoDBClient({ maxAttempts: 1 });
    blockList = new BlockList(client, tableName, { clock: () => now });
    return null;
  },
  filter({ fillerIds, chainId, callCount, time }) {
    now = time;
    return Promise.all(Array.from({ length: callCount }, () => blockList.filterAllowed(fillerIds, chainId ?? undefined)));
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  console.log(JSON.stringify(await operations[request.operation](request)));
}
process.exit();
