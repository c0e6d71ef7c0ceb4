//! What a job needs of the release that runs it.
//!
//! An agent passes over fields that it doesn't know, so an old one would run a part of a job and
//! report success. Whatever changes how agents must run a job therefore raises
//! [`VERSION`](crate::job::VERSION) and gets a row in [`FEATURES`]. The scheduler stores each job
//! under its least version, and gives it only to agents whose link has that version.

use crate::job::Job;
use crate::task::ErrorKind;

/// Something that agents have been able to do since some version.
pub struct Feature {
    pub version: u32,
    /// It follows "the agent is too old for".
    pub name: &'static str,
    is_used_by: fn(&Job) -> bool,
}

/// By rising version.
const FEATURES: &[Feature] = &[
    Feature { version: 1, name: "jobs", is_used_by: |_| true },
    Feature {
        version: 2,
        name: "the checks of a kernel's buffers and arguments",
        is_used_by: |job| job.command.is_none(),
    },
    Feature { version: 2, name: "the error kinds in `skip_on`", is_used_by: skips_a_later_kind },
    Feature {
        version: 2,
        name: "the way in which this command keeps its files",
        is_used_by: has_later_command_keys,
    },
    Feature {
        version: 2,
        name: "`resources`",
        is_used_by: |job| job.request != Default::default(),
    },
    Feature { version: 2, name: "`derived`", is_used_by: |job| !job.derived.is_empty() },
];

impl Job {
    /// An agent that has this feature has all the others that the job uses.
    pub fn newest_feature(&self) -> &'static Feature {
        FEATURES.iter().rfind(|feature| (feature.is_used_by)(self)).unwrap_or(&FEATURES[0])
    }
}

fn skips_a_later_kind(job: &Job) -> bool {
    job.skip_on
        .iter()
        .any(|kind| matches!(kind, ErrorKind::OutOfBounds | ErrorKind::Disk | ErrorKind::Sanitizer))
}

fn has_later_command_keys(job: &Job) -> bool {
    job.command.as_ref().is_some_and(|command| {
        command.keeps_new_files
            || command.grace.is_some()
            || command.directory.is_some()
            || !command.checkpoint.is_empty()
            || !command.input_templates.is_empty()
            || command.outputs.iter().any(|output| output.contains('{'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::VERSION;

    #[test]
    fn features_rise_to_no_more_than_this_version() {
        assert!(FEATURES.is_sorted_by_key(|feature| feature.version));
        assert!(FEATURES.iter().all(|feature| feature.version <= VERSION));
    }
}
