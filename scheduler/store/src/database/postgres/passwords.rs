//! Looks a password up in libpq's password file, whose lines are `HOST:PORT:NAME:USER:PASSWORD`.

use std::path::Path;

/// The password of the first line whose other fields are `*` or among the `wanted` ones.
pub fn look_up(file: &Path, wanted: [&[&str]; 4]) -> Option<String> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&file.metadata().ok()?) & 0o077 != 0 {
        tracing::warn!("{} is ignored, since others may use it; chmod it to 600", file.display());
        return None;
    }
    find(&String::from_utf8_lossy(&std::fs::read(file).ok()?), wanted)
}

fn find(lines: &str, wanted: [&[&str]; 4]) -> Option<String> {
    let fits = |(field, wanted): (&String, &[&str])| field == "*" || wanted.contains(&&**field);
    let lines = lines.lines().filter(|line| !line.starts_with('#')).map(fields);
    let mut fitting = lines.filter(|fields| fields.iter().zip(wanted).all(fits));
    fitting.find_map(|fields| fields.into_iter().nth(4))
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_that_fits_gives_the_password() {
        let lines = "#:*:*:*:no\ndb:5432\ndb:1:*:*:no\n\\:\\:1:*:*:*:six\ndb:*:*:ada:a\\:b\\\\\r\n";
        let of = |host, user| find(lines, [&[host], &["5432"], &["kernq"], &[user]]);
        assert_eq!(of("db", "ada").as_deref(), Some("a:b\\"));
        assert_eq!(of("::1", "ada").as_deref(), Some("six"));
        assert_eq!((of("db", "bob"), of("#", "ada")), (None, None));
    }
}
