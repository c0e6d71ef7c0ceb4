//! One suite for both engines: SQLite with a folder, and PostgreSQL with S3.

/// Makes two tests of each `async fn(&mut Rig)`.
macro_rules! on_both_engines {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crate::tests::rig::{Rig, Site};

            #[tokio::test]
            async fn sqlite() {
                let mut rig = Rig::open(Site::local()).await;
                super::$test(&mut rig).await;
                rig.close().await;
            }

            #[tokio::test]
            #[ignore = "needs scripts/with-servers"]
            async fn servers() {
                let mut rig = Rig::open(Site::on_servers().await).await;
                super::$test(&mut rig).await;
                rig.close().await;
            }
        }
    )+};
}

mod blobs;
mod cluster;
mod copies;
mod failover;
mod folder;
mod jobs;
mod model;
mod relay;
mod results;
mod rig;
