//! The confinement under each version of Landlock up to this kernel's, since what an older one
//! lacks is made up by other means. Perl makes the calls: every Debian and Ubuntu has it.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::process::Stdio;

use super::*;
use crate::sandbox::grants::Role;

fn versions() -> impl Iterator<Item = Support> {
    let newest = Support::detect().expect("these tests need Landlock");
    (2..=newest.landlock as i32).map(move |n| Support { landlock: ABI::from(n), ..newest })
}

/// Whether the Perl expression is true, under `support` if any.
fn succeeds(support: Option<Support>, grants: &Grants, expression: &str) -> bool {
    let mut command = Command::new("/usr/bin/perl");
    command.args(["-MSocket", "-MFcntl", "-e", &format!("exit(do {{ {expression} }} ? 0 : 7)")]);
    if let Some(support) = support {
        support.confine(&mut command, grants).unwrap();
    }
    let status = command.env_remove("PERL5LIB").status().unwrap();
    assert!(matches!(status.code(), Some(0 | 7)), "{expression}: {status}");
    status.success()
}

fn nothing(role: Role) -> Grants {
    Grants { role, ..Grants::default() }
}

#[test]
fn what_works_outside_is_refused_inside() {
    let dir = tempfile::tempdir().unwrap();
    let at = dir.path().display().to_string();
    fs::write(dir.path().join("file"), "secret").unwrap();
    let tcp = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = tcp.local_addr().unwrap().port();
    let _stream = UnixListener::bind(dir.path().join("stream")).unwrap();
    let _datagram = UnixDatagram::bind(dir.path().join("datagram")).unwrap();
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&at).unwrap()).unwrap();
    let mut other = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let pid = other.id();

    let local = "socket(S, AF_UNIX, SOCK_STREAM, 0) && connect(S, pack_sockaddr_un";
    let attempts = [
        format!("open(F, '<', '{at}/file')"),
        format!("opendir(D, '{at}')"),
        format!("open(F, '>', '{at}/new')"),
        format!("truncate('{at}/file', 3)"),
        format!("open(F, '<', '/proc/{pid}/environ')"),
        format!("kill('CONT', {pid})"),
        format!("setpriority(0, {pid}, 19)"),
        format!(
            "socket(S, AF_INET, SOCK_STREAM, 0) && connect(S, pack_sockaddr_in({port}, INADDR_LOOPBACK))"
        ),
        "socket(S, AF_INET, SOCK_DGRAM, 0)".to_owned(),
        format!("{local}('{at}/stream'))"),
        format!("{local}(\"\\0{at}\"))"),
        format!(
            "socketpair(S, T, AF_UNIX, SOCK_DGRAM, 0) && send(S, 'x', 0, pack_sockaddr_un('{at}/datagram'))"
        ),
        "defined($id = shmget(0, 1, 0600)) && shmctl($id, 0, 0)".to_owned(),
    ];
    for attempt in &attempts {
        for support in versions() {
            for role in [Role::Executor, Role::Command] {
                assert!(!succeeds(Some(support), &nothing(role), attempt), "{support}: {attempt}");
            }
        }
        assert!(succeeds(None, &nothing(Role::Command), attempt), "unconfined: {attempt}");
    }
    drop(other.stdin.take());
    other.wait().unwrap();
}

#[test]
fn a_folder_granted_for_reading_stays_as_it_is() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("file");
    fs::write(&file, "kept").unwrap();
    let mode = fs::metadata(&file).unwrap().permissions().mode();
    let grants = Grants { read: vec![dir.path().into()], ..nothing(Role::Executor) };
    let script = format!(
        "$f = '{}'; sysopen(F, $f, O_RDONLY | O_TRUNC); truncate($f, 0); chmod(0, $f); \
         open(F, '>>', $f); print F 'x'; close F; unlink($f); open(F, '<', $f)",
        file.display()
    );
    for support in versions() {
        assert!(succeeds(Some(support), &grants, &script), "{support}");
        assert_eq!(fs::read_to_string(&file).unwrap(), "kept", "{support}");
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode(), mode, "{support}");
    }
}

#[test]
fn what_drivers_and_compilers_do_is_allowed() {
    let needs = [
        "mkdir('a'); open(F, '>', 'f') && rename('f', 'a/f') && unlink('a/f') && rmdir('a')",
        "open(F, '>', \"/proc/self/task/$$/comm\")",
        "open(F, '>', '/dev/null') && open(F, '<', '/proc/cpuinfo')",
        "socket(S, AF_UNIX, SOCK_SEQPACKET, 0)",
        "kill('CONT', $$)",
        "system('true') == 0",
    ];
    let dir = tempfile::tempdir().unwrap();
    let grants = Grants { write: vec![dir.path().into()], ..nothing(Role::Executor) };
    for need in needs {
        let script = format!("chdir('{}'); {need}", dir.path().display());
        for support in versions() {
            assert!(succeeds(Some(support), &grants, &script), "{support}: {need}");
        }
    }
}

/// The calls are those that `strace` shows of compute-sanitizer.
#[test]
fn nvidias_sanitizer_can_reach_its_target() {
    let dir = tempfile::tempdir().unwrap();
    let grants = Grants { sanitizer_pipes: Some(dir.path().into()), ..nothing(Role::Executor) };
    let script = "$at = pack_sockaddr_un(\"\\0target_$$\"); \
         socket(L, AF_UNIX, SOCK_STREAM, 0) && bind(L, $at) && listen(L, 1) or exit(7); \
         $target = fork() or exit(0); \
         kill(0, $target) && socket(S, AF_UNIX, SOCK_STREAM, 0) && connect(S, $at)";
    for support in versions() {
        assert!(succeeds(Some(support), &grants, script), "{support}");
    }
}

#[test]
fn a_grant_that_is_not_there_is_named() {
    let grants = Grants { read: vec!["/no/such/folder".into()], ..nothing(Role::Command) };
    let error = Support::detect().unwrap().confine(&mut Command::new("true"), &grants).unwrap_err();
    assert!(error.to_string().contains("/no/such/folder"), "{error}");
}
