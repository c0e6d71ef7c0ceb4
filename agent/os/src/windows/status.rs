//! What exit codes mean on Windows, where a crash ends a process with its exception's number.

use std::process::ExitStatus;

use crate::Death;

/// What PowerShell's `Stop-Process` gives, too.
pub(crate) const KILLED: u32 = u32::MAX;

pub fn death(status: ExitStatus) -> Death {
    match status.code().map(i32::cast_unsigned) {
        Some(KILLED) => Death::FromOutside,
        // A compiler's fatal error, which looks like Task Manager's kill, and the C library's
        // `abort` where it raises nothing.
        Some(1 | 3) => Death::Abort,
        _ => exception(status).map_or(Death::Other, |(death, _)| death),
    }
}

pub fn describe(status: ExitStatus) -> String {
    exception(status).map_or(status.to_string(), |(_, name)| format!("{status}, {name}"))
}

fn exception(status: ExitStatus) -> Option<(Death, &'static str)> {
    Some(match status.code()?.cast_unsigned() {
        0xc000_0005 => (Death::BadAddress, "access violation"),
        0xc000_0006 => (Death::BadAddress, "in-page error"),
        0xc000_00fd => (Death::BadAddress, "stack overflow"),
        0x8000_0001 => (Death::BadAddress, "guard page violation"),
        0x8000_0002 => (Death::BadAddress, "misaligned access"),
        0xc000_0409 | 0xc000_0602 | 0x4000_0015 => (Death::Abort, "aborted"),
        0xc000_0374 => (Death::Abort, "heap corruption"),
        0xe06d_7363 => (Death::Abort, "uncaught C++ exception"),
        0xc000_0017 | 0xc000_012d => (Death::FromOutside, "out of memory"),
        0xc000_013a => (Death::FromOutside, "interrupted"),
        0x4001_0004 => (Death::FromOutside, "ended by the system"),
        0xc000_001d => (Death::Other, "illegal instruction"),
        0xc000_0094 => (Death::Other, "division by zero"),
        0xc000_0135 => (Death::Other, "a DLL is missing"),
        _ => return None,
    })
}
