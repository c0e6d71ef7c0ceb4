//! The routes that download outputs.

use axum::response::Response;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use kernq_jobs::api::{AttemptQuery, OutputsQuery, StackQuery};
use kernq_jobs::array::{npy_header, to_saved};
use kernq_jobs::digest::Digest;
use kernq_jobs::dtype::Layout;
use kernq_jobs::task::{JobId, TaskIndex, TaskSet, TaskState};
use kernq_store::{Content, JobRecord};

use super::access::Caller;
use super::download::{self, BYTES, Start, StartHeaders};
use super::extract::{Path, Query};
use super::refusal::{Refused, Result};
use super::{body, tasks};
use crate::outputs::{self, Folders, Saving, Sink, Stack};

/// Download one output of a task
///
/// Until a command has succeeded, the files of its checkpoint are among them.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/tasks/{n}/outputs/{*name}", tag = "outputs",
    security(("token" = ["admin", "user"])),
    params(("id" = u64, Path), ("n" = u32, Path), ("name" = String, Path), AttemptQuery, StartHeaders),
    responses((status = 200, description = "A .npy file, or a command's file", content_type = BYTES)),
)]
pub async fn get_output(
    caller: Caller,
    Path((id, n, name)): Path<(JobId, TaskIndex, String)>,
    Query(AttemptQuery { attempt }): Query<AttemptQuery>,
    start: Start,
) -> Result<Response> {
    caller.job(id).await?;
    let (mut reader, task) = tasks::find(&caller.cluster, id, n, TaskSet::new()).await?;
    let run = tasks::run_of(&caller.cluster, id, &task, attempt).await?;
    let checkpoints = match task.state {
        TaskState::Succeeded => Default::default(),
        _ => caller.cluster.store.checkpoints(id, n..=n).await?,
    };
    let saved = checkpoints.values().flatten().find(|file| file.name == name && attempt.is_none());
    let none = || format!("task {n} of job {id} has no outputs: it is {}", task.state);
    let (output, content) = match (saved, &run) {
        (Some(file), _) => (file, reader.blob(file).await?),
        (None, Some(run)) => {
            let output = outputs::named(id, run, &name)?;
            (output, reader.output(run, output).await?)
        }
        (None, None) => return Err(Refused::not_found(none())),
    };
    let header = outputs::file_header(output);
    let length = outputs::saved_bytes(output).saturating_add(header.len() as u64);
    let content = match content {
        Content::Packed(mut packed) => {
            if let Some(layout) = output.layout.as_ref().filter(|it| it.dtype.saved() != it.dtype) {
                packed = to_saved(layout.dtype, &packed).into();
            }
            stream::iter([Ok([header, packed].concat().into())]).boxed()
        }
        Content::Blob(digest) => blob_content(caller, output.layout.clone(), digest).await?,
    };
    download::respond(start, BYTES, Some(length), content).await
}

/// A blob, as a `.npy` file if it has a layout. It is opened first, while damage can still be answered with an error.
pub async fn blob_content(
    caller: Caller,
    layout: Option<Layout>,
    digest: Digest,
) -> Result<BoxStream<'static, outputs::Result<Bytes>>> {
    let pieces = caller.cluster.store.blobs().read(digest).await?;
    Ok(body::produced(caller, |mut reply| async move {
        reply.put(layout.as_ref().map(npy_header).unwrap_or_default().into()).await?;
        outputs::pour_blob(pieces, &mut Saving::new(layout.as_ref(), &mut reply))
            .await
            .map(|()| reply)
    }))
}

/// Download one output of all succeeded tasks, stacked
#[utoipa::path(
    get, path = "/v1/jobs/{id}/outputs/{name}", tag = "outputs",
    security(("token" = ["admin", "user"])),
    params(("id" = u64, Path), ("name" = String, Path), StackQuery, StartHeaders),
    responses((status = 200, description = "A .npy file with a row per task", content_type = BYTES)),
)]
pub async fn get_stacked_output(
    caller: Caller,
    Path((id, name)): Path<(JobId, String)>,
    Query(query): Query<StackQuery>,
    start: Start,
) -> Result<Response> {
    caller.job(id).await?;
    let store = caller.cluster.store.clone();
    let stack = Stack::survey(&store, id, Some(&name)).await?;
    let layout = if query.tasks { stack.numbers_layout() } else { stack.layout(&name)? };
    let header = npy_header(&layout);
    let length = layout.saved().bytes().saturating_add(header.len() as u64);
    let content = body::produced(caller, |mut reply| async move {
        reply.put(header.into()).await?;
        if query.tasks {
            stack.pour_numbers(&mut reply).await?;
        } else {
            stack.pour(&store, &name, &mut Saving::new(Some(&layout), &mut reply)).await?;
        }
        Ok(reply)
    });
    download::respond(start, BYTES, Some(length), content).await
}

/// Download all outputs of a job
#[utoipa::path(
    get, path = "/v1/jobs/{id}/outputs", tag = "outputs", security(("token" = ["admin", "user"])),
    params(("id" = u64, Path), OutputsQuery, StartHeaders),
    responses((
        status = 200, description = "Laid out as `kernq fetch` saves them",
        content_type = "application/x-tar",
    )),
)]
pub async fn get_outputs(
    caller: Caller,
    Path(id): Path<JobId>,
    Query(query): Query<OutputsQuery>,
    start: Start,
) -> Result<Response> {
    if query.stack && query.name_by.is_some() {
        return Err(Refused::bad_request("a stack has no folders: give `stack` or `name_by`"));
    }
    let job = caller.job(id).await?;
    let store = caller.cluster.store.clone();
    let content = if query.stack {
        let stack = Stack::survey(&store, id, None).await?;
        stack.check_archivable()?;
        body::produced(caller, |mut reply| async move {
            outputs::stacked_archive(&store, &job, &stack, &mut reply).await.map(|()| reply)
        })
    } else {
        let folders = folders(&caller, &job, query.name_by).await?;
        body::produced(caller, |mut reply| async move {
            outputs::archive(&store, &job, &folders, query.attempt, &mut reply)
                .await
                .map(|()| reply)
        })
    };
    download::respond(start, "application/x-tar", None, content).await
}

async fn folders(caller: &Caller, record: &JobRecord, axis: Option<String>) -> Result<Folders> {
    let Some(axis) = axis else {
        return Ok(if record.tasks.total == 1 { Folders::None } else { Folders::ByNumber });
    };
    let Some(job) = caller.cluster.definition(record.id).await? else {
        return Ok(Folders::ByNumber);
    };
    let name = move || Ok(Folders::by_axis(&job, super::task_view::plan_of(&job)?, &axis)?);
    caller.submissions.limiter.run(&caller.token.user, name).await?
}
