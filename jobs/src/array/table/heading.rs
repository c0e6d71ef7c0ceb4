//! Telling the titles and the header above a table from its first row of numbers.
//!
//! A row is left out only if it can't be data: dropping a faulty first row would go unnoticed.

use super::number::is_number;
use super::rows::Row;
use super::{Cell, fault};
use crate::array::{Error, Result, invalid};

pub(super) const MAX_HEADING_ROWS: usize = 100;

/// Words that stand for a missing value, and so name no column.
const MISSING: [&str; 5] = ["na", "n/a", "null", "none", "missing"];

/// The first row of numbers, after checking that every row above it is a title or a header.
pub(super) fn first_row<'a>(rows: impl Iterator<Item = Row<'a>>) -> Result<Row<'a>> {
    let top: Vec<_> = rows.take(MAX_HEADING_ROWS + 1).collect();
    let start = top.iter().position(|row| row.is_numbers());
    let (heading, body) = top.split_at(start.unwrap_or(top.len()));
    let Some(&first) = body.first() else {
        let row = heading.iter().rev().take_while(|row| !is_text(**row)).last();
        return Err(row.map_or_else(|| invalid("it holds no numbers"), |row| first_fault(*row)));
    };
    let width = first.filled().count();
    // Whatever stands above a row of column names is a title.
    let header = heading.iter().rposition(|row| is_header(*row, width));
    let below = &heading[header.map_or(0, |at| at + 1)..];
    let is_left_out = |row| is_rule(row) || is_title(row, width, header.is_some());
    if let Some(row) = below.iter().find(|row| !is_left_out(**row)) {
        return Err(first_fault(*row));
    }
    match heading.last() {
        Some(&header) => check_names(header, first)?,
        None => check_column_numbers(first, body.get(1).copied())?,
    }
    Ok(first)
}

/// Text that is neither a mistyped number nor a missing one.
pub(super) fn is_name(cell: &str) -> bool {
    let start = cell.chars().find(|c| c.is_alphanumeric());
    start.is_some_and(char::is_alphabetic)
        && !is_number(cell)
        && !cell.starts_with('#')
        && !MISSING.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

fn is_text(row: Row) -> bool {
    row.cells().any(is_name) && !row.cells().any(is_number)
}

/// Above a single column, `Sensor 2` is a name but `about 2.5` is a value.
fn is_header(row: Row, width: usize) -> bool {
    let fraction = |word: &str| is_number(word) && word.contains(['.', ',']);
    is_text(row) && if width == 1 { !words(row).any(fraction) } else { row.filled().count() > 1 }
}

pub(super) fn is_rule(row: Row) -> bool {
    row.cells().all(|cell| cell.len() > 2 && cell.chars().all(|c| "-=_*".contains(c)))
}

/// Such as `Run, 12` or `2024 survey`: words, in another form than the table's rows.
fn is_title(row: Row, width: usize, under_header: bool) -> bool {
    let starts_with_names =
        |count| row.filled().take(count).filter(|cell| is_name(cell)).count() == count;
    let worded = starts_with_names(1) || row.is_one_cell() && words(row).count() > 1;
    let unlike = row.filled().count() != width || starts_with_names(2) && !under_header;
    worded && unlike && row.cells().filter(|cell| is_number(cell)).count() < width
}

fn words(row: Row<'_>) -> impl Iterator<Item = &str> {
    row.cells().flat_map(str::split_whitespace)
}

fn first_fault(row: Row) -> Error {
    let cell = Cell::all(row).find(|cell| !is_number(cell.text));
    cell.unwrap_or(Cell { row, column: 1, text: "" }).not_a_number()
}

/// pandas and R number the rows in a first column with no name.
fn check_names(header: Row, first: Row) -> Result<()> {
    let (names, values) = (header.cells().count(), first.cells().count());
    let unnamed = |row: Row| row.cells().next() == Some("");
    if unnamed(header) && !unnamed(first) && names == values {
        return Err(fault(
            header,
            "the first column has no name, so it may hold row numbers and not data; remove it \
             (in pandas, `index=False`) or name it",
        ));
    }
    if names > values && first.ends_in_empty_cell() {
        return Err(Cell { row: first, column: values + 1, text: "" }.not_a_number());
    }
    Ok(())
}

/// pandas names columns 0, 1, 2 when they have no names.
fn check_column_numbers(first: Row, second: Option<Row>) -> Result<()> {
    let counts = first.filled().enumerate().all(|(column, cell)| cell.parse() == Ok(column));
    let indexed = first.cells().next() == Some("");
    let differs = second.is_some_and(|second| match indexed {
        true => second.cells().next() != Some(""),
        false => first.cells().count() > 2 && second.cells().all(|cell| cell.contains('.')),
    });
    if counts && differs {
        return Err(fault(
            first,
            "0, 1, 2 and so on may be the names of columns or data; remove the row (in pandas, \
             `header=False, index=False`), or write its first value as 0.0",
        ));
    }
    Ok(())
}

/// One column with decimal commas looks just like two columns of whole numbers. They are two,
/// unless a lone cell stands among or right above them, or a second number starts with a zero.
pub(super) fn check_decimal_commas<'a>(
    first: Row,
    rows: impl Iterator<Item = Row<'a>>,
) -> Result<()> {
    let mut doubt = false;
    let mut example = None;
    for row in rows.filter(|row| row.number + 1 >= first.number) {
        match row.as_decimal_comma() {
            Some((whole, fraction)) => {
                doubt |= fraction.len() > 1 && fraction.starts_with('0');
                example.get_or_insert((row, whole, fraction));
            }
            None if row.is_one_cell() => doubt = true,
            None => return Ok(()),
        }
    }
    match example {
        Some((row, whole, fraction)) if doubt => Err(fault(
            row,
            format!(
                "`{whole:.20},{fraction:.20}` may be two numbers, or one with a decimal comma; \
                 start the file with the line `sep=,` for two or `sep=;` for one"
            ),
        )),
        _ => Ok(()),
    }
}
