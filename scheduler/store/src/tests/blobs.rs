//! Who gets a blob, and for how long it is kept.

use std::io::{self, Read as _, Write as _};

use bytes::Bytes;
use futures_util::stream;
use jiff::Timestamp;
use kernq_jobs::digest::Digest;

use super::rig::{Rig, files, noise, succeeded, user};
use crate::Error;
use crate::blobs::{GRACE, Owner};
use crate::database::ago;
use crate::database::commit::WhenFull;
use crate::database::sql::sql;

on_both_engines!(
    blobs_of_every_size_come_back,
    a_bad_upload_leaves_nothing,
    a_digest_is_no_password,
    collection_spares_what_is_in_use,
    outputs_go_with_their_job,
    a_gathered_input_goes_with_its_job_unless_it_is_held,
    files_without_a_row_are_removed,
);

async fn blobs_of_every_size_come_back(rig: &mut Rig) {
    for bytes in [0, 1, 1 << 20, (1 << 20) + 1, 17 << 20] {
        let content = noise(bytes);
        let digest = rig.upload(&user("ada"), &content).await.unwrap();
        assert_eq!(digest, Digest::of(&content));
        assert!(rig.download(digest).await.unwrap() == content);
        let mut read = Vec::new();
        rig.blobs().open(digest).await.unwrap().read_to_end(&mut read).unwrap();
        assert!(read == content);
    }
    let mut spool = rig.blobs().spool();
    spool.write_all(b"made here").unwrap();
    let blob = rig.blobs().keep(&user("ada"), spool).await.unwrap();
    assert_eq!(rig.download(blob.digest).await.unwrap(), b"made here");
}

async fn a_bad_upload_leaves_nothing(rig: &mut Rig) {
    let (blobs, ada, piece) = (rig.blobs(), user("ada"), Bytes::from(noise(1 << 20)));
    let pieces = |count| std::iter::repeat_n(piece.clone(), count).map(Ok);
    let (expected, found) = (Digest::of(b"other"), Digest::of(&piece.repeat(3)));

    let wrong = blobs.put(&ada, Some(expected), u64::MAX, stream::iter(pieces(3))).await;
    assert_eq!(wrong, Err(Error::WrongDigest { expected, found }));
    let endless = blobs.put(&ada, None, 3 << 20, stream::iter(pieces(usize::MAX))).await;
    assert_eq!(endless, Err(Error::TooLarge { limit: 3 << 20 }));
    let cut = stream::iter(pieces(3).chain([Err(io::Error::other("reset"))]));
    assert_eq!(blobs.put(&ada, None, u64::MAX, cut).await, Err(Error::Upload("reset".into())));

    assert_eq!(blobs.is_listed(found).await, Ok(false));
    assert_eq!(files(&rig.site.path("blobs/incoming")).len(), 0);
}

async fn a_digest_is_no_password(rig: &mut Rig) {
    let digest = rig.upload(&user("ada"), b"secret").await.unwrap();
    let mut with = rig.new_job(1).await;
    with.contents.blobs = vec![digest, digest];
    let (with, without) = (rig.add(with).await.id, rig.job_of(1).await.id);
    let finds = async |owner| rig.blobs().find(&owner, digest).await.unwrap().is_some();
    assert!(finds(user("ada")).await && finds(Owner::Job(with)).await);
    assert!(!finds(user("bob")).await && !finds(Owner::Job(without)).await);

    rig.upload(&user("bob"), b"secret").await.unwrap();
    assert!(finds(user("bob")).await);
}

async fn collection_spares_what_is_in_use(rig: &mut Rig) {
    let mut digests = Vec::new();
    for content in ["referred to", "asked for", "sent again", "forgotten"] {
        digests.push(rig.upload(&user("ada"), content.as_bytes()).await.unwrap());
    }
    let mut job = rig.new_job(1).await;
    job.contents.blobs = vec![digests[0]];
    rig.add(job).await;
    let age = sql("UPDATE blobs SET wanted_us = ?").bind(ago(GRACE * 2));
    rig.write(WhenFull::Refuse, [age]).await.unwrap();
    rig.blobs().find(&user("ada"), digests[1]).await.unwrap();
    rig.upload(&user("bob"), b"sent again").await.unwrap();

    rig.blobs().collect().await.unwrap();
    for digest in &digests[..3] {
        rig.download(*digest).await.unwrap();
    }
    let gone = Error::MissingBlob(digests[3]);
    assert_eq!(rig.download(digests[3]).await, Err(gone.clone()));
    let mut late = rig.new_job(1).await;
    late.contents.blobs = digests;
    assert_eq!(rig.submit(late).await, Err(gone));
}

async fn outputs_go_with_their_job(rig: &mut Rig) {
    let (job, other) = (rig.job_of(1).await, rig.job_of(1).await);
    let own = rig.upload(&Owner::Job(job.id), b"own").await.unwrap();
    let common = rig.upload(&Owner::Job(job.id), b"common").await.unwrap();
    rig.upload(&Owner::Job(other.id), b"common").await.unwrap();
    rig.report(succeeded(job, [0], 4)).await.unwrap();
    rig.blobs().collect_before(Timestamp::now()).await.unwrap();
    rig.download(own).await.unwrap();

    rig.delete(job.id).await.unwrap();
    assert_eq!(rig.download(own).await, Err(Error::MissingBlob(own)));
    rig.download(common).await.unwrap();
}

async fn a_gathered_input_goes_with_its_job_unless_it_is_held(rig: &mut Rig) {
    let mut holds = Vec::new();
    for _ in 0..2 {
        let mut spool = rig.blobs().spool();
        spool.write_all(b"gathered").unwrap();
        holds.push(rig.blobs().hold(spool).await.unwrap());
    }
    let digest = holds[0].digest();
    for hold in holds {
        rig.download(digest).await.unwrap();
        let mut job = rig.new_job(1).await;
        (job.contents.blobs, job.contents.holds) = (vec![digest], vec![hold]);
        let job = rig.add(job).await;
        rig.report(succeeded(job, [0], 4)).await.unwrap();
        rig.delete(job.id).await.unwrap();
    }
    assert_eq!(rig.download(digest).await, Err(Error::MissingBlob(digest)));
}

async fn files_without_a_row_are_removed(rig: &mut Rig) {
    let stray = rig.upload(&user("ada"), b"stray").await.unwrap();
    let listed = rig.upload(&user("ada"), b"listed").await.unwrap();
    rig.write(WhenFull::Refuse, [sql("DELETE FROM blobs WHERE digest = ?").bind(stray)])
        .await
        .unwrap();

    rig.blobs().remove_strays().await.unwrap();
    assert_eq!(rig.download(stray).await, Err(Error::MissingBlob(stray)));
    rig.download(listed).await.unwrap();
}
