//! A build's options as the one string that OpenCL takes.

use std::fs::File;

use kernq_jobs::plan::Build;

pub struct Options {
    pub text: String,
    aliases: Vec<Alias>,
}

/// Another name for an `-I` folder, which is valid while this lives.
struct Alias {
    name: String,
    folder: String,
    _handle: File,
}

impl Options {
    pub fn of(build: &Build) -> Self {
        let (mut words, mut aliases) = (Vec::new(), Vec::new());
        for word in &build.program.options {
            let folder = word.strip_prefix("-I").unwrap_or_default();
            if cfg!(target_os = "linux") && folder.contains([' ', '"', '\'', '\\']) {
                // PoCL cuts a folder's name at a space even inside quotes. One that can't be opened
                // holds nothing for the compiler either.
                if let Some(alias) = Alias::of(folder) {
                    words.push(format!("-I{}", alias.name));
                    aliases.push(alias);
                }
            } else if folder.contains(' ') {
                words.push(format!("-I \"{}\"", folder.trim_end_matches('\\')));
            } else {
                words.push(word.clone());
            }
        }
        Self { text: words.join(" ").replace('\0', " "), aliases }
    }

    /// The text, with all warnings turned off.
    pub fn quiet(&self) -> String {
        let words = self.text.split(' ').filter(|word| *word != "-Werror");
        words.chain(["-w"]).collect::<Vec<_>>().join(" ")
    }

    /// A compiler's log with the folders named as the user named them.
    pub fn restore_in(&self, log: String) -> String {
        self.aliases.iter().fold(log, |log, Alias { name, folder, .. }| {
            log.replace(&format!("{name}/"), &format!("{folder}/"))
        })
    }
}

impl Alias {
    #[cfg(unix)]
    fn of(folder: &str) -> Option<Self> {
        let handle = File::open(format!("{folder}/.")).ok()?;
        let name = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&handle));
        Some(Self { name, folder: folder.into(), _handle: handle })
    }

    #[cfg(not(unix))]
    fn of(_: &str) -> Option<Self> {
        None
    }
}
