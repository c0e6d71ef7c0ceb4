//! The system calls that a confined process is refused, as seccomp filters.
//!
//! This lists what is refused, not what is allowed: nobody can list what every vendor's driver
//! and every user's program calls. A refusal is an error code, never a kill.

use std::collections::BTreeMap;
use std::io;

use landlock::ABI;
use libc::*;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use super::Support;
use crate::sandbox::grants::{Grants, Role};

/// Stands for the child's process id until that is known. No real id is as large.
const OWN_PID: u32 = 0x7ead_beef;

// These have one number on every architecture, and are newer than some C libraries.
const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_FILE_SETATTR: c_long = 469;

const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;

/// Ways into other processes. Debuggers and MPI use them, and in a namespace they reach no stranger.
const TRACING: &[c_long] =
    &[SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd];

/// Ways into the kernel, or a namespace with fresh privileges.
const FORBIDDEN: &[c_long] = &[
    SYS_bpf,
    SYS_perf_event_open,
    SYS_userfaultfd,
    SYS_syslog,
    SYS_fanotify_init,
    SYS_unshare,
    SYS_setns,
    SYS_add_key,
    SYS_keyctl,
    SYS_request_key,
];

/// A filter can't see what these are asked to do. They are missing, so libraries take older ways.
const OPAQUE: &[c_long] = &[SYS_clone3, SYS_openat2, SYS_io_uring_setup];

/// Landlock doesn't cover these, and all of a node's jobs run under one account.
const IPC: &[c_long] = &[
    SYS_shmget,
    SYS_shmat,
    SYS_shmctl,
    SYS_msgget,
    SYS_msgsnd,
    SYS_msgrcv,
    SYS_msgctl,
    SYS_semget,
    SYS_semop,
    SYS_semtimedop,
    SYS_semctl,
    SYS_mq_open,
    SYS_mq_unlink,
];

/// Landlock lets a process change these of any file that its account owns.
const OWNER_AND_ATTRIBUTES: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    SYS_chown,
    #[cfg(target_arch = "x86_64")]
    SYS_lchown,
    SYS_fchown,
    SYS_fchownat,
    SYS_setxattr,
    SYS_lsetxattr,
    SYS_fsetxattr,
    SYS_SETXATTRAT,
    SYS_removexattr,
    SYS_lremovexattr,
    SYS_fremovexattr,
    SYS_REMOVEXATTRAT,
    SYS_FILE_SETATTR,
];

const MODE: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    SYS_chmod,
    SYS_fchmod,
    SYS_fchmodat,
    SYS_FCHMODAT2,
];

/// Each with the position of its mode.
const TAKE_A_MODE: &[(c_long, u8)] = &[
    #[cfg(target_arch = "x86_64")]
    (SYS_chmod, 1),
    #[cfg(target_arch = "x86_64")]
    (SYS_creat, 1),
    #[cfg(target_arch = "x86_64")]
    (SYS_mknod, 1),
    (SYS_fchmod, 1),
    (SYS_fchmodat, 2),
    (SYS_FCHMODAT2, 2),
    (SYS_mknodat, 2),
];

pub struct Filters(Vec<BpfProgram>);

/// A test of a call's argument, by its position.
type Test = (u8, SeccompCmpOp, u32);

/// For each call, the sets of tests of which one must hold. With no set, every such call matches.
#[derive(Default)]
struct Calls(BTreeMap<c_long, Vec<Vec<Test>>>);

impl Filters {
    pub fn new(support: Support, grants: &Grants) -> Result<Filters, BackendError> {
        let mut refused = Calls::default();
        refused.always(FORBIDDEN);
        refused.when(SYS_clone, &[bits(0, CLONE_NEWUSER, CLONE_NEWUSER)]);
        refused.when(SYS_ioctl, &[(1, Eq, TIOCSTI as u32)]);
        refuse_set_id_files(&mut refused);
        let mut missing = Calls::default();
        missing.always(OPAQUE);
        if support.is_isolated {
            allow_only_sockets(&mut refused, &[AF_UNIX, AF_INET, AF_INET6, AF_NETLINK]);
        } else {
            refuse_what_namespaces_would_contain(&mut refused, support, grants);
            missing.always(IPC);
        }
        Ok(Filters(vec![
            refused.compile(EPERM, support)?,
            missing.compile(ENOSYS, support)?,
            refuse_x32(),
        ]))
    }

    /// Runs in the child.
    pub fn apply(&mut self) -> io::Result<()> {
        for program in &mut self.0 {
            for instruction in program.iter_mut().filter(|instruction| instruction.k == OWN_PID) {
                instruction.k = std::process::id();
            }
            seccompiler::apply_filter(program).map_err(|_| io::Error::last_os_error())?;
        }
        Ok(())
    }
}

fn refuse_what_namespaces_would_contain(refused: &mut Calls, support: Support, grants: &Grants) {
    refused.always(TRACING);
    refused.always(OWNER_AND_ATTRIBUTES);
    if grants.role != Role::OwnCommand {
        refused.always(MODE);
    }
    refuse_steering_others(refused, &grants.role);
    refuse_sockets(refused, support, grants);
    if !support.scopes_signals() {
        refuse_signals(refused);
    }
    if support.landlock < ABI::V3 {
        refuse_truncation(refused);
    }
}

/// Such a program in a granted folder would lend the agent's account to whoever runs it.
fn refuse_set_id_files(refused: &mut Calls) {
    let is_root = rustix::process::geteuid().is_root();
    for bit in [S_ISUID].into_iter().chain(is_root.then_some(S_ISGID)).map(|bit| bit as c_int) {
        for &(call, position) in TAKE_A_MODE {
            refused.when(call, &[bits(position, bit, bit)]);
        }
        for creation in [O_CREAT, O_TMPFILE] {
            #[cfg(target_arch = "x86_64")]
            refused.when(SYS_open, &[bits(1, creation, creation), bits(2, bit, bit)]);
            refused.when(SYS_openat, &[bits(2, creation, creation), bits(3, bit, bit)]);
        }
    }
}

fn allow_only_sockets(refused: &mut Calls, families: &[c_int]) {
    let other: Vec<Test> = families.iter().map(|&family| (0, Ne, family as u32)).collect();
    for call in [SYS_socket, SYS_socketpair] {
        refused.when(call, &other);
    }
}

fn refuse_steering_others(refused: &mut Calls, role: &Role) {
    refused.when(SYS_prlimit64, &[(0, Ne, 0), (0, Ne, OWN_PID)]);
    refused.when(SYS_setpriority, &[(0, Ne, 0)]);
    refused.when(SYS_setpriority, &[(1, Ne, 0), (1, Ne, OWN_PID)]);
    if *role == Role::Executor {
        // Whatever a kernel forks stays in the group that is killed with the executor.
        refused.always(&[SYS_setsid, SYS_setpgid]);
    }
}

/// CUDA makes a local socket as it starts, so those can be made, but not pointed elsewhere.
fn refuse_sockets(refused: &mut Calls, support: Support, grants: &Grants) {
    let network = grants.network;
    allow_only_sockets(refused, if network { &[AF_UNIX, AF_INET, AF_INET6] } else { &[AF_UNIX] });
    if !network && !support.scopes_local_sockets() {
        // NVIDIA's sanitizer reaches its target by an abstract socket, and a filter can't read
        // addresses. No user's code runs on the host there, since the kernels are CUDA's.
        if grants.sanitizer_pipes.is_none() {
            refused.always(&[SYS_connect]);
        }
        // A datagram can be sent anywhere without a connection, and raw means the same here.
        for kind in [SOCK_DGRAM, SOCK_RAW] {
            refused.when(SYS_socket, &[bits(1, 0xf, kind)]);
            refused.when(SYS_socketpair, &[bits(1, 0xf, kind)]);
        }
    }
}

/// A filter can't tell a child from a stranger, so only the first process can be signalled.
fn refuse_signals(refused: &mut Calls) {
    // Signal 0 only asks whether a process exists, which `/proc` tells anyway.
    refused.when(SYS_kill, &[(0, Ne, OWN_PID), (1, Ne, 0)]);
    for call in [SYS_tgkill, SYS_tkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo] {
        refused.when(call, &[(0, Ne, OWN_PID)]);
    }
    refused.always(&[SYS_pidfd_send_signal]);
    // The owner of a file's events gets a signal of the caller's choice.
    for command in [F_SETOWN, F_SETOWN_EX] {
        refused.when(SYS_fcntl, &[(1, Eq, command as u32)]);
    }
    for request in [FIOSETOWN, SIOCSPGRP] {
        refused.when(SYS_ioctl, &[(1, Eq, request)]);
    }
}

/// The ways to empty a file without opening it for writing.
fn refuse_truncation(refused: &mut Calls) {
    refused.always(&[SYS_truncate]);
    for mode in [O_RDONLY, O_ACCMODE] {
        let flags = |position| bits(position, O_ACCMODE | O_TRUNC, mode | O_TRUNC);
        #[cfg(target_arch = "x86_64")]
        refused.when(SYS_open, &[flags(1)]);
        refused.when(SYS_openat, &[flags(2)]);
    }
}

/// x86-64 has a second number for every call, which the other filters would let through.
fn refuse_x32() -> BpfProgram {
    const X32_BIT: u32 = 0x4000_0000;
    let instruction =
        |code: u32, k, jf| seccompiler::sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        instruction(BPF_JMP | BPF_JGE | BPF_K, X32_BIT, 1),
        instruction(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS as u32, 0),
        instruction(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0),
    ]
}

fn bits(position: u8, mask: c_int, value: c_int) -> Test {
    (position, MaskedEq(mask as u64), value as u32)
}

impl Calls {
    fn always(&mut self, calls: &[c_long]) {
        self.0.extend(calls.iter().map(|&call| (call, Vec::new())));
    }

    fn when(&mut self, call: c_long, tests: &[Test]) {
        self.0.entry(call).or_default().push(tests.to_vec());
    }

    /// A filter under which these calls do nothing, and give `errno`.
    fn compile(self, errno: c_int, support: Support) -> Result<BpfProgram, BackendError> {
        let condition = |(position, operator, value): Test| {
            SeccompCondition::new(position, SeccompCmpArgLen::Dword, operator, value.into())
        };
        let rule = |tests: Vec<Test>| {
            SeccompRule::new(tests.into_iter().map(condition).collect::<Result<_, _>>()?)
        };
        let mut rules = BTreeMap::new();
        for (call, sets) in self.0 {
            rules.insert(call, sets.into_iter().map(rule).collect::<Result<_, _>>()?);
        }
        let matched = SeccompAction::Errno(errno as u32);
        SeccompFilter::new(rules, SeccompAction::Allow, matched, support.architecture)?.try_into()
    }
}
