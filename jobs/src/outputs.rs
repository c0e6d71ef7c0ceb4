//! Which files an entry of a command's `outputs` selects.

pub struct OutputPattern {
    text: String,
    glob: Option<glob::Pattern>,
}

impl OutputPattern {
    pub fn new(entry: &str) -> Self {
        let text = entry.trim_start_matches("./").trim_end_matches('/');
        Self { text: text.into(), glob: glob::Pattern::new(text).ok() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it is a plain name, which has to exist.
    pub fn is_literal(&self) -> bool {
        !self.text.contains(['*', '?', '['])
    }

    /// A file is selected by its own name, or by that of a folder that holds it.
    pub fn selects(&self, name: &str) -> bool {
        let options = glob::MatchOptions { require_literal_separator: true, ..Default::default() };
        let folders = name.match_indices('/').map(|(end, _)| &name[..end]);
        folders.chain([name]).any(|name| {
            name == self.text || self.glob.iter().any(|it| it.matches_with(name, options))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_select_files_and_whole_folders() {
        let cases = [
            ("*.txt", "a.txt", true),
            ("*.txt", "logs/a.txt", false),
            ("**/*.txt", "logs/old/a.txt", true),
            ("./logs/", "logs/old/a.txt", true),
            ("log", "logs/a.txt", false),
            ("run[1].csv", "run[1].csv", true),
        ];
        for (pattern, name, selected) in cases {
            assert_eq!(OutputPattern::new(pattern).selects(name), selected, "{pattern} on {name}");
        }
    }
}
