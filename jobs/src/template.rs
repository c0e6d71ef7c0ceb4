//! Texts in which `{name}` stands for a task's value.

use std::fmt::Write;

use crate::expr::Value;

/// What stands between braces, whether or not it names a value.
pub fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
}

/// Replaces `{name}`, and turns `{{name}}` into `{name}`. Braces around all else stay as they are,
/// since they may be a script's own.
pub fn fill_in(word: &str, value: &impl Fn(&str) -> Option<Value>) -> String {
    let mut pieces = word.split('{');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    let mut after_brace = false;
    for piece in pieces {
        let known = piece.split_once('}').and_then(|(name, rest)| Some((name, value(name)?, rest)));
        let _ = match known {
            Some((name, _, rest)) if after_brace && rest.starts_with('}') => {
                write!(filled, "{name}{rest}")
            }
            Some((_, value, rest)) => write!(filled, "{value}{rest}"),
            None => write!(filled, "{{{piece}"),
        };
        after_brace = piece.is_empty();
    }
    filled
}
