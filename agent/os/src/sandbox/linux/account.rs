//! The account that an isolated command runs under.

use std::ffi::CString;
use std::path::PathBuf;
use std::{fs, io};

use nix::unistd::{self, Gid, Group, Uid, User};

use crate::sandbox::grants::{ISOLATED_SCRATCH, Role};

/// Lower ids are the system's, and higher ones are `nobody` and systemd's dynamic users, up to the
/// ids that directory services give out.
const LOCAL_PEOPLE: std::ops::Range<u32> = 1000..60_000;
const LAST_RESERVED: u32 = 65_535;

#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub uid: Uid,
    pub gid: Gid,
    pub home: PathBuf,
    group_name: String,
    /// Set for an account other than the agent's.
    groups: Option<Vec<Gid>>,
}

impl Account {
    pub fn of(role: &Role) -> io::Result<Self> {
        let Role::Account(name) = role else { return Ok(Self::own()) };
        let refused = |why: &str| io::Error::other(format!("`{name}` {why}"));
        let user = User::from_name(name)?.ok_or_else(|| refused("has no account on this node"))?;
        if !LOCAL_PEOPLE.contains(&user.uid.as_raw()) && user.uid.as_raw() <= LAST_RESERVED {
            return Err(refused("is a system account on this node, and no job runs under one"));
        }
        let groups = Some(unistd::getgrouplist(&CString::new(&**name)?, user.gid)?);
        let User { name, uid, gid, dir: home, .. } = user;
        Ok(Self { name, uid, gid, home, group_name: group_name(gid), groups })
    }

    /// In a container, an id may have no name.
    fn own() -> Self {
        let (uid, gid) = (Uid::effective(), Gid::effective());
        let name = User::from_uid(uid).ok().flatten().map_or("kernq".into(), |user| user.name);
        let home = [ISOLATED_SCRATCH, "home"].iter().collect();
        Self { name, uid, gid, home, group_name: group_name(gid), groups: None }
    }

    pub fn is_anothers(&self) -> bool {
        self.groups.is_some()
    }

    /// The system's lists of users and groups, with this account first: a directory service is out
    /// of a command's reach.
    pub fn listings(&self) -> [(&'static str, String); 2] {
        let Self { name, uid, gid, home, group_name, .. } = self;
        let user = format!("{name}:x:{uid}:{gid}::{}:/bin/sh\n", home.display());
        [("/etc/passwd", user), ("/etc/group", format!("{group_name}:x:{gid}:\n"))]
            .map(|(file, own)| (file, own + &fs::read_to_string(file).unwrap_or_default()))
    }

    /// Runs in the child.
    pub fn assume(&self) -> io::Result<()> {
        if let Some(groups) = &self.groups {
            unistd::setgroups(groups)?;
            unistd::setgid(self.gid)?;
            unistd::setuid(self.uid)?;
        }
        Ok(())
    }
}

fn group_name(gid: Gid) -> String {
    Group::from_gid(gid).ok().flatten().map_or("kernq".into(), |group| group.name)
}
