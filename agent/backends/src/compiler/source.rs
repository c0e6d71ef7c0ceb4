//! A build's text, apart from compiling it: its headers as files, and what it shows of the kernels.

use std::io::Write;
use std::sync::LazyLock;

use kernq_jobs::plan::Build;
use kernq_jobs::task::ErrorKind;
use kernq_os::folders::{Misnamed, create_inside};
use regex::{Captures, Regex};
use tempfile::TempDir;

use crate::error::{Error, Result};

/// The files of one run of a compiler, removed when dropped.
///
/// Its name is new each time and appears in the options. That keeps a driver's own cache, which
/// may ignore headers and lose warnings, from answering in the compiler's place.
pub struct BuildFolder(TempDir);

impl BuildFolder {
    pub fn with_headers(build: &Build) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("build-").tempdir_in(".")?;
        for header in &build.program.headers {
            let file = create_inside(folder.path(), &header.name);
            let mut file = file.map_err(|error| match error.downcast::<Misnamed>() {
                Ok(misnamed) => Error::task(ErrorKind::Build, format!("the header {misnamed}")),
                Err(error) => error.into(),
            })?;
            file.write_all(header.text.as_bytes())?;
        }
        Ok(Self(folder))
    }

    /// Relative to the working folder, and so free of the spaces that OpenCL options can't hold.
    pub fn name(&self) -> String {
        self.0.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// A compiler's log with the headers named as the user named them.
    pub fn hide_in(&self, log: &str) -> String {
        let name = self.name();
        let prefixes =
            [format!("./{name}/"), format!(".\\{name}\\"), format!("{name}/"), format!("{name}\\")];
        prefixes.iter().fold(log.into(), |log, prefix| log.replace(prefix, ""))
    }
}

/// NVIDIA's OpenCL ignores `#line` marks, and reports places as `<kernel>:LINE` of the whole text.
pub fn apply_line_marks(text: &str, log: &str) -> String {
    static PLACE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"<kernel>:(\d+)").expect("a valid pattern"));
    fn mark(line: &str) -> Option<(usize, &str)> {
        let (number, file) = line.strip_prefix("#line ")?.split_once(' ')?;
        Some((number.parse().ok()?, file.trim().trim_matches('"')))
    }
    let marks: Vec<_> =
        (1..).zip(text.lines()).filter_map(|(at, line)| Some((at, mark(line)?))).collect();
    let users_place = |line: usize| {
        let (at, (first, file)) = marks.iter().rfind(|(at, _)| *at < line)?;
        Some(format!("{file}:{}", first.saturating_add(line - at - 1)))
    };
    let replace =
        |found: &Captures| found[1].parse().ok().and_then(users_place).unwrap_or(found[0].into());
    PLACE.replace_all(log, replace).into_owned()
}

/// All the text that the user gave to the compiler.
pub fn texts<'a>(build: &'a Build) -> impl Iterator<Item = &'a str> {
    let headers = build.program.headers.iter().map(|header| &header.text);
    let words = build.program.options.iter().chain(&build.kernels);
    [&build.text].into_iter().chain(headers).chain(words).map(String::as_str)
}

/// Whether every mention of `read_image…` or `write_image…` is of a float form, or every one of an
/// integer form. A mixture, or a name that a macro pastes together, says nothing.
pub fn pixels_are_floats<'a>(texts: impl Iterator<Item = &'a str>, stem: &str) -> Option<bool> {
    let mut forms = texts.flat_map(|text| text.split(stem).skip(1)).map(|rest| {
        match rest.split(|c: char| !c.is_alphanumeric() && c != '_').next() {
            Some("f" | "h") => Some(true),
            Some("i" | "ui") => Some(false),
            _ => None,
        }
    });
    let first = forms.next()?;
    first.filter(|_| forms.all(|form| form == first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_in_the_whole_text_become_the_users() {
        let text = "#define N 1\n#line 1 \"a.cl\"\none\ntwo\n#line 40 \"my job.toml\"\nforty\n";
        assert_eq!(
            apply_line_marks(text, "<kernel>:4:7: error, <kernel>:6:1: note, <kernel>:1:9: note"),
            "a.cl:2:7: error, my job.toml:40:1: note, <kernel>:1:9: note"
        );
    }

    #[test]
    fn the_type_of_pixels_is_known_only_where_all_uses_agree() {
        for (text, floats) in [
            ("read_imagef(a, p) + read_imagef (b, p); write_imagei(c, p, v)", Some(true)),
            ("-DREAD=read_imageui", Some(false)),
            ("read_imagef(a, p) * read_imagei(b, p)", None),
            ("#define READ(t) read_image##t\nread_imagef(a, p)", None),
            ("get_image_width(a)", None),
        ] {
            assert_eq!(pixels_are_floats([text].into_iter(), "read_image"), floats, "{text}");
        }
    }
}
