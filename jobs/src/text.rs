//! Users' files as text.

use std::borrow::Cow;

/// UTF-8, or UTF-16 with a byte order mark, with plain line ends. Bad bytes become U+FFFD.
pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text }
}
