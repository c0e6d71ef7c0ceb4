-- From here on, values are sealed in version 2 (see database/record.rs).

-- The attempts of commands, but for those that succeeded at once.
CREATE TABLE attempts (
    job BIGINT NOT NULL,
    task BIGINT NOT NULL,
    number BIGINT NOT NULL,
    record BLOB NOT NULL,
    log BLOB NOT NULL,
    -- Its small outputs, end to end.
    payload BLOB NOT NULL,
    PRIMARY KEY (job, task, number)
);

CREATE TABLE checkpoints (
    job BIGINT NOT NULL,
    task BIGINT NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (job, task)
);

-- The points that searches have proposed.
CREATE TABLE trials (
    job BIGINT NOT NULL,
    task BIGINT NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (job, task)
);

-- Sets of tasks that were skipped in one go, and have no rows in `batches`.
CREATE TABLE left_out (
    job BIGINT NOT NULL,
    first_task BIGINT NOT NULL,
    tasks BLOB NOT NULL,
    PRIMARY KEY (job, first_task)
);

-- The spans of the timeline that had changed at each time.
CREATE TABLE spans (
    saved_us BIGINT PRIMARY KEY,
    record BLOB NOT NULL
);

-- What was held in each hour since the Unix epoch. It outlives the jobs.
CREATE TABLE spent (
    hour BIGINT NOT NULL,
    user_name TEXT NOT NULL,
    queue TEXT NOT NULL,
    model TEXT NOT NULL,
    device_us BIGINT NOT NULL,
    cpu_us BIGINT NOT NULL,
    tasks BIGINT NOT NULL,
    PRIMARY KEY (hour, user_name, queue, model)
);

-- The one task whose checkpoint needs the blob, or -1 for a blob that lasts as long as the job.
ALTER TABLE job_blobs ADD COLUMN task BIGINT NOT NULL DEFAULT -1;
