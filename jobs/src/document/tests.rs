use std::collections::BTreeMap;

use super::*;
use crate::fault::render;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Shelf {
    title: String,
    width: u32,
    notes: BTreeMap<String, String>,
    books: Vec<Book>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Book {
    pages: u32,
}

/// Books with no pages are at fault.
fn shelf(bytes: &[u8], syntax: Syntax) -> Result<Shelf, Vec<Fault>> {
    read(bytes, syntax, |shelf: &mut Shelf, faults| {
        let empty = shelf.books.iter().enumerate().filter(|(_, book)| book.pages == 0);
        faults.extend(empty.map(|(n, _)| Fault::new(format!("books[{n}].pages"), "empty")));
    })
}

fn faults(text: impl AsRef<[u8]>, syntax: Syntax) -> Vec<String> {
    shelf(text.as_ref(), syntax).unwrap_err().iter().map(Fault::to_string).collect()
}

#[test]
fn toml_faults_come_all_at_once_and_once_each() {
    let text =
        "titel = 'a'\nwidth = -1\n[[books]]\n[[books]]\npagse = 1\n[[books]]\npages = 0\nwidth = 2";
    assert_eq!(
        faults(text, Syntax::Toml),
        [
            "line 1: titel: unknown key `titel`; did you mean `title`?",
            "line 2: width: expected an integer from 0 to 4294967295, found integer `-1`",
            "line 3: books[0]: the key `pages` is missing",
            "line 5: books[1].pagse: unknown key `pagse`; did you mean `pages`?",
            "line 7: books[2].pages: empty",
            "line 8: books[2].width: unknown key `width` here; it belongs above this table",
        ]
    );
}

#[test]
fn json_faults_have_lines_too() {
    let text = "{\n\"title\": null,\n\"notes\": {\"a.b\": 1},\n\"books\": [[3],\n {\"pages\": 0}]}";
    assert_eq!(
        faults(text, Syntax::Json),
        [
            "line 3: notes.a.b: expected a string, found integer `1`",
            "line 4: books[0]: expected a table, found a list",
            "line 5: books[1].pages: empty",
        ]
    );
}

#[test]
fn bad_syntax_names_its_line_and_cause() {
    for (text, syntax, want) in [
        (&b"width = 1\nwidth = 2"[..], Syntax::Toml, "line 2: not valid TOML: duplicate key"),
        (b"\ntitle = \"C:\\data\"", Syntax::Toml, "write a path with `/`"),
        ("title = “a”".as_bytes(), Syntax::Toml, "use straight quotes"),
        (b"\ntitle = 'caf\xe9'", Syntax::Toml, "line 2: this is not UTF-8"),
        (b"w\0i\0", Syntax::Toml, "line 1: this is not UTF-8"),
        (b"width = 99999999999999999999", Syntax::Toml, "does not fit in 64 bits"),
        (b"{\n\"width\": 1,\n}", Syntax::Json, "remove the last comma"),
        (b"{\"width\": 1,\n\"width\": 2}", Syntax::Json, "line 2: the key `width` is given twice"),
        (b"", Syntax::Json, "the file is empty"),
        (b"{\n// note\n}", Syntax::Json, "JSON has no comments"),
        (b"{\"width\": NaN}", Syntax::Json, "write an expression"),
        (b"```toml\nwidth = 1", Syntax::Toml, "remove the Markdown fence"),
        (b"\rwidth = 1.5\r", Syntax::Toml, "line 2: width: expected an integer"),
        (b"[]", Syntax::Json, "expected a table, found a list"),
    ] {
        let faults = faults(text, syntax);
        assert!(faults.len() == 1 && faults[0].contains(want), "{want}: {faults:?}");
    }
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let toml = "title = '''\né\nb'''\n# note\nwidth = 3\n";
    let json = "{\n\"title\": \"é\\nb\",\n\"width\": 3.0\n}\n";
    for (text, syntax) in [(toml, Syntax::Toml), (json, Syntax::Json)] {
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
        for bytes in [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            let want = Shelf { title: "é\nb".into(), width: 3, ..Shelf::default() };
            assert_eq!(shelf(&bytes, syntax), Ok(want));
        }
    }
}

#[test]
fn size_nesting_and_faults_are_bounded() {
    assert!(faults(vec![b' '; MAX_DOCUMENT_BYTES + 1], Syntax::Toml)[0].contains("4 MiB"));
    assert!(faults(vec![b','; MAX_COMMAS + 1], Syntax::Json)[0].contains("500000 commas"));
    let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
    let any = |text: &str, syntax| read(text.as_bytes(), syntax, |_: &mut serde_json::Value, _| {});
    assert!(any(&deep, Syntax::Json).unwrap_err()[0].message.contains("nest at most"));
    assert!(any(&format!("a = {deep}"), Syntax::Toml).is_err());
    let unknown: String = (0..300).map(|n| format!("k{n} = 1\n")).collect();
    assert_eq!(faults(unknown, Syntax::Toml).len(), MAX_FAULTS);
}

#[test]
fn the_nearest_name_is_near() {
    let names = ["timeout", "pending_timeout", "sources", "buffers", "output", "global", "local"];
    for (word, want) in [
        ("timout", Some("timeout")),
        ("Source", Some("sources")),
        ("outputs", Some("output")),
        ("global_size", Some("global")),
        ("lcoal", Some("local")),
        ("banana", None),
    ] {
        assert_eq!(nearest(word, names), want, "{word}");
    }
}

#[test]
fn rendering_shows_the_line_and_no_control_characters() {
    let text = "width = 1\ntitel = 'é'";
    let rendered = |text: &str| {
        let faults = shelf(text.as_bytes(), Syntax::Toml).unwrap_err();
        render(&faults, "shelf.toml", text.as_bytes(), false)
    };
    let want = "\
error: titel: unknown key `titel`; did you mean `title`?
 --> shelf.toml:2:1
  |
2 | titel = 'é'
  | ^^^^^";
    assert_eq!(rendered(text), want);
    for hostile in ["\"\\u001b[2J\\u009b\" = 1", "a = \x1b[2J\u{9b}"] {
        assert!(!rendered(hostile).contains(['\x1b', '\u{9b}']), "{:?}", rendered(hostile));
    }
}
