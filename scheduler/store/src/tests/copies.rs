//! Backups, and the move to PostgreSQL and S3.

use std::fs;

use kernq_jobs::digest::Digest;
use kernq_jobs::task::JobKey;

use super::cluster::{node, token};
use super::rig::{BULKY, Rig, Site, files, noise, succeeded, user};
use crate::database::sql::sql;
use crate::results::copy::TABLES;
use crate::{JobFilter, backup, migrate};

/// A little of everything.
struct Sample {
    half_done: JobKey,
    blob: Digest,
    secret: String,
}

impl Sample {
    async fn put_in(rig: &Rig) -> Self {
        let blob = rig.upload(&user("ada"), &noise(9 << 20)).await.unwrap();
        let mut job = rig.new_job(3).await;
        job.contents.blobs = vec![blob];
        let half_done = rig.add(job).await;
        rig.report(succeeded(half_done, [0], BULKY)).await.unwrap();
        rig.report(succeeded(half_done, [2], 4)).await.unwrap();
        rig.save_node(&node("a"));
        rig.save_policy("policy");
        rig.save_learned([("saxpy".to_owned(), 7)]);
        rig.log_admin("root", "began");
        Self {
            half_done,
            blob,
            secret: rig.create_token(&token(None)).await.unwrap().token.unwrap(),
        }
    }

    async fn check(&self, rig: &Rig) {
        assert!(rig.unfinished().await.unwrap()[0].remaining.iter().eq([1]));
        rig.report(succeeded(self.half_done, [1], BULKY)).await.unwrap();
        assert_eq!(rig.check_outputs(self.half_done.id).await, Ok(3));
        assert!(rig.blobs().find(&user("ada"), self.blob).await.unwrap().is_some());
        assert_eq!(rig.download(self.blob).await.unwrap().len(), 9 << 20);
        assert!(rig.authenticate(&self.secret).is_some());
        assert_eq!(rig.nodes().await, Ok(vec![node("a")]));
        assert_eq!(
            (rig.policy().await, rig.learned().await),
            (Ok(Some("policy".into())), Ok(vec![7]))
        );
        assert_eq!(rig.admin_log(None, 9).await.unwrap().len(), 1);
        assert!(rig.job_of(1).await.id > self.half_done.id);
    }
}

#[tokio::test]
async fn a_backup_of_a_busy_store_is_whole() {
    let (rig, site) = (Rig::open(Site::local()).await, Site::local());
    let sample = Sample::put_in(&rig).await;
    fs::write(rig.site.path("admin.token"), "kept").unwrap();
    let mut last = rig.finished(2, BULKY).await;
    let churn = async {
        loop {
            let next = rig.finished(2, BULKY).await;
            rig.delete(std::mem::replace(&mut last, next)).await.unwrap();
        }
    };
    let (data, to) = (rig.site.path(""), site.path(""));
    let copied =
        tokio::select! { copied = backup(&data, &to) => copied.unwrap(), () = churn => return };
    assert!(copied.jobs >= 2 && copied.bytes > 9 << 20);
    assert!(backup(&data, &to).await.unwrap_err().to_string().contains("is not empty"));

    let restored = Rig::open(site).await;
    assert_ne!(restored.id(), rig.id());
    assert_eq!(fs::read_to_string(restored.site.path("admin.token")).unwrap(), "kept");
    sample.check(&restored).await;
    for job in restored.jobs(&JobFilter { limit: 99, ..JobFilter::default() }).await.unwrap() {
        assert_eq!(restored.check_outputs(job.id).await, Ok(job.tasks.succeeded as usize));
    }
    rig.close().await;
    restored.close().await;
}

#[tokio::test]
async fn half_a_backup_does_not_pass_for_an_empty_store() {
    let site = Site::local();
    fs::create_dir_all(site.path("")).unwrap();
    fs::write(site.path(crate::folder::PARTIAL_DATABASE), "").unwrap();
    assert!(site.refusal().await.contains("never finished"));
}

#[tokio::test]
async fn files_outlive_their_job_until_the_backup_ends() {
    let rig = Rig::open(Site::local()).await;
    let id = rig.finished(2, BULKY).await;
    let backing_up = rig.0.folder.forbid_removal().await.unwrap();
    rig.delete(id).await.unwrap();
    assert_eq!(files(&rig.site.path("blobs/segments")).len(), 1);
    drop(backing_up);
    rig.free_leftovers().await.unwrap();
    assert_eq!(files(&rig.site.path("blobs/segments")).len(), 0);
    rig.close().await;
}

#[tokio::test]
async fn every_column_is_on_the_list_to_move() {
    let rig = Rig::open(Site::local()).await;
    let query =
        sql("SELECT t.name, group_concat(CASE c.type WHEN 'TEXT' THEN 't' WHEN 'BLOB' THEN 'b'
                                                 ELSE 'i' END, '' ORDER BY c.cid)
        FROM sqlite_schema t, pragma_table_info(t.name) c
        WHERE t.type = 'table' AND t.name NOT IN ('store', '_sqlx_migrations')
        GROUP BY t.name ORDER BY t.rowid");
    let schema = rig.0.database.all::<(String, String)>(query).await.unwrap();
    assert_eq!(schema, TABLES.map(|(table, columns)| (table.into(), columns.into())));
    rig.close().await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_data_folder_moves_to_servers() {
    let (rig, target) = (Rig::open(Site::local()).await, Site::on_servers().await);
    let sample = Sample::put_in(&rig).await;
    let mut settings = target.settings.clone();
    settings.data.clone_from(&rig.site.settings.data);
    assert!(migrate(&settings).await.unwrap_err().to_string().contains("another scheduler"));
    rig.close().await;

    let copied = migrate(&settings).await.unwrap();
    assert_eq!((copied.jobs, copied.objects), (1, 2));
    assert!(rig.site.refusal().await.contains("has moved to PostgreSQL"));
    let moved = Rig::open(target).await;
    assert_eq!((moved.id(), moved.epoch()), (rig.id(), rig.epoch() + 1));
    sample.check(&moved).await;

    let other = Rig::open(Site::local()).await;
    other.close().await;
    settings.data.clone_from(&other.site.settings.data);
    assert!(migrate(&settings).await.unwrap_err().to_string().contains("already holds a store"));
    moved.close().await;
}
