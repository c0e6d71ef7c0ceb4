//! Tokens, nodes, the policy, learned run times and the admin log.

use std::time::Duration;

use jiff::Timestamp;
use kernq_jobs::api::{NewToken, Role};
use kernq_jobs::device::Node;
use kernq_jobs::digest::Digest;

use super::rig::Rig;
use crate::NodeRecord;
use crate::database::sql::sql;

on_both_engines!(tokens_expire_and_are_revoked, the_rest_outlasts_a_restart);

pub fn token(expires_in: Option<Duration>) -> NewToken {
    NewToken { user: "ada".into(), role: Role::Viewer, expires_in }
}

pub fn node(name: &str) -> NodeRecord {
    NodeRecord {
        node: Node { name: name.into(), ..Node::default() },
        secret: Digest::of(b"secret"),
        inventory: Default::default(),
        drained: false,
        drained_devices: [format!("{name}/cpu")].into(),
        online: true,
        since: Timestamp::UNIX_EPOCH,
    }
}

async fn tokens_expire_and_are_revoked(rig: &mut Rig) {
    let mut secrets = Vec::new();
    for term in [None, Some(Duration::MAX), Some(Duration::ZERO), None] {
        secrets.push(rig.create_token(&token(term)).await.unwrap().token.unwrap());
    }
    assert_eq!((rig.revoke_token(4).await, rig.revoke_token(4).await), (Ok(true), Ok(false)));
    for _ in 0..2 {
        let ids = secrets.iter().map(|secret| rig.authenticate(secret).map(|token| token.id));
        assert!(ids.eq([Some(1), Some(2), None, None]));
        assert!(
            rig.tokens().iter().map(|it| (it.id, &it.token)).eq([1, 2, 3].map(|id| (id, &None)))
        );
        rig.restart().await;
    }
    assert_eq!(rig.create_token(&token(None)).await.unwrap().id, 5);
    let stored = rig.0.database.all::<(Vec<u8>,)>(sql("SELECT record FROM tokens")).await.unwrap();
    assert!(stored.iter().all(|(record,)| !String::from_utf8_lossy(record).contains("kq_")));
}

async fn the_rest_outlasts_a_restart(rig: &mut Rig) {
    assert_eq!(rig.policy().await, Ok(None));
    let drained = NodeRecord { drained: true, ..node("a") };
    // None of these is awaited: closing commits what is in line.
    for record in [&node("a"), &node("b"), &drained] {
        rig.save_node(record);
    }
    rig.forget_node("b");
    rig.save_policy("strategy = 'pack'");
    rig.save_learned((0..300).map(|n| (format!("{:03}", n % 200), f64::from(n))));
    rig.save_learned([("000".to_owned(), 0.5)]);
    rig.log_admin("root", "drained a");
    rig.log_admin("root", "forgot b");

    rig.restart().await;
    assert_eq!(rig.nodes().await, Ok(vec![drained]));
    assert_eq!(rig.policy().await, Ok(Some("strategy = 'pack'".into())));
    let learned = rig.learned::<f64>().await.unwrap();
    assert!(learned.len() == 200 && learned.contains(&0.5) && learned.contains(&299.0));
    let log = rig.admin_log(None, 10).await.unwrap();
    assert!(log.iter().map(|it| (it.id, &*it.action)).eq([(2, "forgot b"), (1, "drained a")]));
    assert_eq!(rig.admin_log(Some(2), 10).await.unwrap(), log[1..]);
}
