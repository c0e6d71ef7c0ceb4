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

-- The one task whose checkpoint needs the blob, or -1 for a blob that lasts as long as the job.
ALTER TABLE job_blobs ADD COLUMN task BIGINT NOT NULL DEFAULT -1;
