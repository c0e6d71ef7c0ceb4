//! Tables of numbers in text, as spreadsheets, scripts and instruments save them.
//!
//! A first pass settles the separator, the first row, the shape and the decimal mark; a second
//! gives the values. Where a table can be read in two ways, it is refused and the row is named.

mod columns;
mod heading;
mod number;
mod rows;

#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::io::Read;

use self::columns::Picked;
use self::number::{Mark, parse};
use self::rows::{Row, declared_separator, likely_separator, rows};
use super::stream::{File, Pieces, Sink, Stream, check_size};
use super::{Error, Format, Result, invalid};
use crate::dtype::{DType, Layout};

pub use self::columns::Column;

const MAX_TABLE_BYTES: u64 = 256 << 20;

pub(super) fn read<'a>(
    mut file: File,
    length: u64,
    format: Format,
    dtype: Option<DType>,
    columns: &[Column],
) -> Result<Stream<'a>> {
    check_size("a table", length, MAX_TABLE_BYTES)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0.into_owned();
    if text.contains('\0') {
        return Err(invalid("this is not text; save the table as CSV in UTF-8"));
    }
    let table = match columns {
        [] => Table::survey(&text, format)?,
        _ => Table::survey_columns(&text, Picked::find(&text, format, columns)?)?,
    };
    let dtype = dtype.unwrap_or(DType::F64);
    let shape = match [table.height, table.width as u64] {
        [1, length] if columns.is_empty() => vec![length],
        [length, 1] => vec![length],
        both => both.to_vec(),
    };
    Ok(Stream::new(Layout::new(dtype, shape), move |sink| table.pour(&text, dtype, sink)))
}

struct Table {
    separator: char,
    /// The number of the first row of values.
    top: usize,
    /// Empty columns on the left.
    margin: usize,
    /// With none, all the columns after the margin are read.
    picked: Vec<usize>,
    width: usize,
    height: u64,
    mark: Mark,
}

/// A cell, with its place for messages.
#[derive(Clone, Copy)]
struct Cell<'a> {
    row: Row<'a>,
    column: usize,
    text: &'a str,
}

impl Table {
    fn survey(text: &str, format: Format) -> Result<Self> {
        let declared = declared_separator(text);
        let separator = declared.unwrap_or_else(|| likely_separator(text, format));
        let first = heading::first_row(rows(text, separator))?;
        if separator == ',' && declared.is_none() {
            heading::check_decimal_commas(first, rows(text, separator))?;
        }
        let margin = first.cells().take_while(|cell| cell.is_empty()).count();
        let width = first.cells().count() - margin;
        let table = Self {
            separator,
            top: first.number,
            margin,
            picked: Vec::new(),
            width,
            height: 0,
            mark: Mark::Point,
        };
        table.measure(text, |table, row| table.check_width(row, first))
    }

    fn survey_columns(text: &str, picked: Picked) -> Result<Self> {
        picked.check_comments(text)?;
        let Picked { separator, top, ref positions, .. } = picked;
        let table = Self {
            separator,
            top,
            margin: 0,
            picked: positions.clone(),
            width: positions.len(),
            height: 0,
            mark: Mark::Point,
        };
        table.measure(text, |_, row| picked.check_width(row))
    }

    /// Finds the height and the decimal mark.
    fn measure(mut self, text: &str, check: impl Fn(&Self, Row) -> Result<()>) -> Result<Self> {
        let mut marks = Marks::default();
        for row in self.body(text) {
            let seen = self.cells(row).try_for_each(|cell| marks.see(cell));
            let checked = check(&self, row);
            if self.picked.is_empty() { seen.and(checked) } else { checked.and(seen) }?;
            self.height += 1;
        }
        self.mark = marks.decide(self.separator)?;
        Ok(self)
    }

    fn pour(&self, text: &str, dtype: DType, sink: Sink) -> Result<()> {
        let mut out = Pieces::new(sink);
        for cell in self.body(text).flat_map(|row| self.cells(row)) {
            let value = parse(cell.text, self.mark).ok_or_else(|| cell.not_a_number())?;
            out.push(&value.encode(dtype).map_err(|unfit| cell.fault(unfit))?)?;
        }
        out.finish()
    }

    fn body<'a>(&self, text: &'a str) -> impl Iterator<Item = Row<'a>> + use<'a> {
        let top = self.top;
        rows(text, self.separator).skip_while(move |row| row.number < top)
    }

    fn cells<'a>(&self, row: Row<'a>) -> impl Iterator<Item = Cell<'a>> {
        let all = self.picked.is_empty().then(|| Cell::all(row).skip(self.margin));
        let pick = move |at: &usize| Cell {
            row,
            column: at + 1,
            text: row.cells().nth(*at).unwrap_or(""),
        };
        all.into_iter().flatten().chain(self.picked.iter().map(pick))
    }

    fn check_width(&self, row: Row, first: Row) -> Result<()> {
        if let Some(cell) = Cell::all(row).take(self.margin).find(|cell| !cell.text.is_empty()) {
            return Err(Cell { row: first, text: "", ..cell }.not_a_number());
        }
        let width = self.cells(row).count();
        if width != self.width {
            let (top, expected) = (self.top, self.width);
            return Err(fault(
                row,
                format!(
                    "it has {width} values and row {top} has {expected}; rows must be alike, \
                     with `nan` for a missing value"
                ),
            ));
        }
        Ok(())
    }
}

/// The first cell of each kind that bears on the decimal mark.
#[derive(Default)]
struct Marks<'a> {
    /// Such as `1.5`.
    point: Option<Cell<'a>>,
    /// Such as `1,5`.
    comma: Option<Cell<'a>>,
    /// Such as `1.234`, which is a thousand times more if the mark is a comma.
    likely_point: Option<Cell<'a>>,
    /// Such as `1,234`.
    likely_comma: Option<Cell<'a>>,
}

impl<'a> Marks<'a> {
    fn see(&mut self, cell: Cell<'a>) -> Result<()> {
        let kind = match [Mark::Point, Mark::Comma].map(|mark| parse(cell.text, mark).is_some()) {
            [false, false] => return Err(cell.not_a_number()),
            [true, false] => &mut self.point,
            [false, true] => &mut self.comma,
            _ if cell.text.contains('.') => &mut self.likely_point,
            _ if cell.text.contains(',') => &mut self.likely_comma,
            _ => return Ok(()),
        };
        kind.get_or_insert(cell);
        Ok(())
    }

    /// Without proof, semicolons suggest a decimal comma and all other separators a point. That
    /// is trusted only as far as it reads no character as grouping thousands.
    fn decide(self, separator: char) -> Result<Mark> {
        let (mark, doubtful) = match (self.point, self.comma) {
            (Some(point), Some(comma)) => {
                return Err(comma.fault(format!(
                    "`{:.40}` implies decimal commas, but `{:.40}` in row {} implies \
                     decimal points; use one kind",
                    comma.text, point.text, point.row.number
                )));
            }
            (Some(_), None) => (Mark::Point, None),
            (None, Some(_)) => (Mark::Comma, None),
            (None, None) if separator == ';' => (Mark::Comma, self.likely_point),
            (None, None) => (Mark::Point, self.likely_comma),
        };
        let Some(cell) = doubtful else { return Ok(mark) };
        let (fraction, whole) = (cell.text.replace(',', "."), cell.text.replace([',', '.'], ""));
        Err(cell.fault(format!(
            "`{}` may mean {fraction} or {whole}; write {0}0 for the first \
             or {whole} for the second",
            cell.text
        )))
    }
}

impl<'a> Cell<'a> {
    fn all(row: Row<'a>) -> impl Iterator<Item = Self> {
        (1..).zip(row.cells()).map(move |(column, text)| Self { row, column, text })
    }

    fn fault(self, message: impl Display) -> Error {
        invalid(format!("row {}, column {}: {message}", self.row.number, self.column))
    }

    fn not_a_number(self) -> Error {
        if self.text.is_empty() {
            return self.fault("the cell is empty; write a number, or `nan` for a missing value");
        }
        let shown: String =
            self.text.chars().take(40).map(|c| if c.is_control() { ' ' } else { c }).collect();
        self.fault(format!(
            "`{shown}` is not a number; write a number or `nan`, or start the row \
             with `#` to leave it out, or pick `columns`"
        ))
    }
}

fn fault(row: Row, message: impl Display) -> Error {
    invalid(format!("row {}: {message}", row.number))
}
