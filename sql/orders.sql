-- Posted orders with their archive rows, and how far each table is loaded.
-- This one text runs on Redshift, PostgreSQL and DuckDB. It returns cells without interpreting them.
--
-- The parameters since, until and now are epoch seconds, as text of ten digits. Times are compared
-- as text too. A planner may run a cast before the test that guards it, so no cell is cast to
-- a number, and none can fail the query. The first ten characters of a time are its seconds, also
-- where a column is numeric or holds milliseconds.
--
-- The parameter cached lists the bucket versions that the caller holds, each between slashes.
-- The orders of those buckets are omitted. A single slash returns every order. So does the word off,
-- which also skips the checksums and returns no version.
--
-- The Data API documents parameters in conditions, so they stand only there. Keep colons and
-- quotation marks out of these comments, as clients scan the text for them.
WITH posted AS (
    SELECT
        p.quoteid, p.orderhash, p.filler, p.ordertype, p.createdat, p.deadline,
        p.chainid, p.tokenin, p.tokenout, p.starttime,
        -- A row with an unreadable deadline goes by its post time, so that it is counted as invalid.
        CASE
            WHEN TRIM(CAST(p.deadline AS VARCHAR)) ~ '^[1-9][0-9]{9}.*'
                THEN LEFT(TRIM(CAST(p.deadline AS VARCHAR)), 10)
            WHEN TRIM(CAST(p.createdat AS VARCHAR)) ~ '^[1-9][0-9]{9}.*'
                THEN LEFT(TRIM(CAST(p.createdat AS VARCHAR)), 10)
        END AS due
    FROM postedorders AS p
),

posted_times AS (
    SELECT LEFT(TRIM(CAST(p.createdat AS VARCHAR)), 10) AS created
    FROM postedorders AS p
),

archived AS (
    SELECT
        a.quoteid, a.orderhash, a.filler, a.orderstatus, a.filltimestamp, a.filltimeblocks, a.tokeninchainid,
        CASE
            WHEN TRIM(CAST(a.filltimestamp AS VARCHAR)) ~ '^[1-9][0-9]{9}.*'
                THEN LEFT(TRIM(CAST(a.filltimestamp AS VARCHAR)), 10)
            WHEN TRIM(CAST(a.logtime AS VARCHAR)) ~ '^[1-9][0-9]{9}.*'
                THEN LEFT(TRIM(CAST(a.logtime AS VARCHAR)), 10)
        END AS event_time
    FROM archivedorders AS a
),

joined AS (
    SELECT p.*, a.filler AS actual_filler, a.orderstatus, a.filltimestamp, a.filltimeblocks, a.event_time
    FROM posted AS p
    LEFT JOIN archived AS a
        ON a.quoteid = p.quoteid  -- bare, as it is the distribution key of both tables
        AND TRIM(CAST(a.quoteid AS VARCHAR)) <> ''
        AND (
            COALESCE(TRIM(p.orderhash), '') = ''
            OR COALESCE(TRIM(a.orderhash), '') = ''
            OR LOWER(TRIM(p.orderhash)) = LOWER(TRIM(a.orderhash))
        )
),

-- A bucket holds 1,000 seconds of deadlines.
selected AS (
    SELECT j.*, 'order' || LEFT(j.due, 7) AS bucket
    FROM joined AS j
    WHERE j.due >= :since AND j.due < :until
),

-- A checksum is 12 decimal digits of a digest of the row.
checksums AS (
    SELECT
        j.bucket,
        CAST(TRANSLATE(LEFT(
            MD5(
                COALESCE(CAST(j.quoteid AS VARCHAR), '') || '/'
                || COALESCE(CAST(j.orderhash AS VARCHAR), '') || '/'
                || COALESCE(CAST(j.filler AS VARCHAR), '') || '/'
                || COALESCE(CAST(j.ordertype AS VARCHAR), '') || '/'
                || COALESCE(CAST(j.createdat AS VARCHAR), '') || '/'
                || COALESCE(CAST(j.deadline AS VARCHAR), '') || '/'
                || COALESCE(CAST(j.chainid AS VARCHAR), '') || '/'
                || COALESCE(CAST(j.tokenin AS VARCHAR), '') || '/'
                || COALESCE(CAST(j.tokenout AS VARCHAR), '') || '/'
                || COALESCE(CAST(j.starttime AS VARCHAR), '') || '/'
                || COALESCE(CAST(j.filltimestamp AS VARCHAR), '') || '/'
                || COALESCE(CAST(j.filltimeblocks AS VARCHAR), '') || '/'
                || COALESCE(CAST(j.actual_filler AS VARCHAR), '') || '/'
                || COALESCE(CAST(j.orderstatus AS VARCHAR), '')
            ),
            12
        ), 'abcdef', '012345') AS BIGINT) AS row_checksum
    FROM selected AS j
    WHERE CAST(:cached AS VARCHAR(65535)) <> 'off'
),

-- Adding, removing or changing a row changes the version of its bucket.
versions AS (
    SELECT
        bucket,
        bucket || '_' || CAST(COUNT(*) AS VARCHAR) || '_' || CAST(SUM(row_checksum) AS VARCHAR) AS bucket_version
    FROM checksums
    GROUP BY bucket
)

SELECT
    CAST(j.bucket AS VARCHAR(16)) AS kind,
    CAST(j.quoteid AS VARCHAR) AS quoteId,
    CAST(j.orderhash AS VARCHAR) AS orderHash,
    CAST(j.filler AS VARCHAR) AS rfqFiller,
    CAST(j.ordertype AS VARCHAR) AS orderType,
    CAST(j.createdat AS VARCHAR) AS postTimestamp,
    CAST(j.deadline AS VARCHAR) AS deadline,
    CAST(j.chainid AS VARCHAR) AS chainId,
    -- From the posted side, since an order that was never filled has no other.
    CAST(j.tokenin AS VARCHAR) AS tokenIn,
    CAST(j.tokenout AS VARCHAR) AS tokenOut,
    CAST(j.starttime AS VARCHAR) AS decayStartTime,
    CAST(j.filltimestamp AS VARCHAR) AS fillTimestamp,
    CAST(j.filltimeblocks AS VARCHAR) AS fillTimeBlocks,
    CAST(j.actual_filler AS VARCHAR) AS actualFiller,
    CAST(j.orderstatus AS VARCHAR) AS orderStatus
FROM selected AS j
LEFT JOIN versions AS v ON v.bucket = j.bucket
WHERE v.bucket IS NULL OR STRPOS(CAST(:cached AS VARCHAR(65535)), '/' || v.bucket_version || '/') = 0

-- The version of every bucket, in the quoteId column.
UNION ALL
SELECT 'bucket', bucket_version, '', '', '', '', '', '', '', '', '', '', '', '', ''
FROM versions

-- The newest posted row, in the postTimestamp column. This row is always there.
UNION ALL
SELECT 'posted', '', '', '', '', MAX(created), '', '', '', '', '', '', '', '', ''
FROM posted_times
WHERE created ~ '^[1-9][0-9]{9}' AND created <= :now

-- The newest fill of each chain, likewise. The fill log has no chain, so the posted row gives it.
UNION ALL
SELECT 'archived', '', '', '', '', MAX(event_time), '', CAST(chainid AS VARCHAR), '', '', '', '', '', '', ''
FROM joined
WHERE event_time <= :now
GROUP BY chainid

-- The newest archive row, with or without a posted row. This is one group unless a loader adds the chain.
UNION ALL
SELECT 'archived', '', '', '', '', MAX(event_time), '', CAST(tokeninchainid AS VARCHAR), '', '', '', '', '', '', ''
FROM archived
WHERE event_time <= :now
GROUP BY tokeninchainid

-- By kind and deadline. The caller then holds orders in the sequence in which it scores them.
ORDER BY 1, 7
