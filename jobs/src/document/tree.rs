//! A document's values, each with its place in the text.

use std::borrow::Cow;
use std::cell::Cell;

pub(super) struct Node<'a> {
    pub(super) content: Content<'a>,
    /// The offset that faults point at: the value's key, where it has one.
    pub(super) at: usize,
    /// The offset of the value itself.
    pub(super) start: usize,
    /// Set once the value is found to be at fault; later passes leave it out.
    pub(super) dropped: Cell<bool>,
}

pub(super) enum Content<'a> {
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Text(Cow<'a, str>),
    List(Vec<Node<'a>>),
    Table(Vec<(Cow<'a, str>, Node<'a>)>),
    /// Valid syntax that no key takes, and why.
    Unusable(String),
}

impl<'a> Node<'a> {
    pub(super) fn new(content: Content<'a>, start: usize) -> Self {
        Self { content, at: start, start, dropped: Cell::new(false) }
    }

    /// The deepest node on the way to `path`, and that path as the document has it: `path` counts
    /// only the items that were not dropped.
    pub(super) fn find(&self, path: &str) -> (&Self, String) {
        let (mut node, mut rest, mut walked) = (self, path, String::new());
        while let Some((child, step, after)) = node.step(rest) {
            walked += &step;
            (node, rest) = (child, after);
        }
        (node, walked + rest)
    }

    /// The child that `path` starts with, its part of the path, and the rest.
    fn step<'p>(&self, path: &'p str) -> Option<(&Self, String, &'p str)> {
        match &self.content {
            Content::List(items) => {
                let (position, rest) = path.strip_prefix('[')?.split_once(']')?;
                let mut kept = items.iter().enumerate().filter(|(_, item)| !item.dropped.get());
                let (position, item) = kept.nth(position.parse().ok()?)?;
                Some((item, format!("[{position}]"), rest))
            }
            Content::Table(entries) if !path.is_empty() => {
                // Keys may hold dots, as file names do, so the longest one that fits wins.
                let bare = path.strip_prefix('.').unwrap_or(path);
                let fitting = entries.iter().filter_map(|(key, node)| {
                    let rest = bare.strip_prefix(key.as_ref())?;
                    (rest.is_empty() || rest.starts_with(['.', '['])).then_some((node, rest))
                });
                let (node, rest) = fitting.min_by_key(|(_, rest)| rest.len())?;
                Some((node, path[..path.len() - rest.len()].to_owned(), rest))
            }
            _ => None,
        }
    }

    fn entries(&self) -> &[(Cow<'a, str>, Self)] {
        if let Content::Table(entries) = &self.content { entries } else { &[] }
    }

    /// Whether the value, or one directly in it, was dropped.
    pub(super) fn is_incomplete(&self) -> bool {
        self.dropped.get()
            || match &self.content {
                Content::List(items) => items.iter().any(|item| item.dropped.get()),
                _ => self.entries().iter().any(|(_, node)| node.dropped.get()),
            }
    }

    /// The names, in backticks, that top-level tables such as `[params]` have lost.
    pub(super) fn dropped_names(&self) -> Vec<String> {
        let lost = self.entries().iter().flat_map(|(_, table)| {
            table.entries().iter().filter(|(_, node)| table.dropped.get() || node.dropped.get())
        });
        lost.flat_map(|(name, _)| [format!("`{name}`"), format!("`{name}.")]).collect()
    }
}
