//! Picks columns from a table, whose other columns may then hold anything.

use serde::{Deserialize, Serialize};

use super::number::is_number;
use super::rows::{Row, candidates, declared_separator, likely_separator, rows};
use super::{fault, heading};
use crate::array::{Format, Result, invalid};
use crate::expr::Value;

/// A column of a table, by its name or by its number from 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(untagged, try_from = "Value")]
#[schemars(!try_from)]
pub enum Column {
    Name(String),
    Number(usize),
}

impl TryFrom<Value> for Column {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::Text(name) => Ok(Self::Name(name.trim().into())),
            number => Ok(Self::Number(number.to_size()? as usize)),
        }
    }
}

pub(super) struct Picked {
    pub separator: char,
    /// The number of the first row of values.
    pub top: usize,
    pub positions: Vec<usize>,
    /// The number of a row that all others must be as wide as, and its width.
    model: (usize, usize),
}

impl Picked {
    pub fn find(text: &str, format: Format, columns: &[Column]) -> Result<Self> {
        let separator = declared_separator(text).unwrap_or_else(|| likely_separator(text, format));
        if let Some(positions) = positions(None, columns) {
            return Self::by_numbers(text, separator, positions);
        }
        let others =
            candidates(text, format).iter().copied().filter(|_| declared_separator(text).is_none());
        let headers = [separator]
            .into_iter()
            .chain(others)
            .flat_map(|it| Row::all_lines(text, it).take(heading::MAX_HEADING_ROWS));
        let found = headers.into_iter().find_map(|row| Some((row, positions(Some(row), columns)?)));
        let (header, positions) = found.ok_or_else(|| no_header(text, separator, columns))?;
        let names = Vec::from_iter(header.cells());
        let is_repeated = |name: &&str| names.iter().filter(|other| *other == name).count() > 1;
        if let Some(name) = named(columns).find(is_repeated) {
            return Err(fault(header, format!("two columns are named `{name}`; give its number")));
        }
        let mut below = rows(text, header.separator).skip_while(|row| row.number <= header.number);
        let first = below
            .find(|row| !heading::is_rule(*row))
            .ok_or_else(|| invalid("it holds no numbers"))?;
        Ok(Self {
            separator: header.separator,
            top: first.number,
            positions,
            model: (header.number, header.width()),
        })
    }

    /// The rows that are left out above the values have only names in these columns, or nothing.
    fn by_numbers(text: &str, separator: char, positions: Vec<usize>) -> Result<Self> {
        let is_heading = |row: &Row| {
            let is_value =
                |cell: &str| is_number(cell) || !(cell.is_empty() || heading::is_name(cell));
            let mut cells = positions.iter().filter_map(|at| row.cells().nth(*at)).peekable();
            let lacks_values =
                row.cells().any(is_number) && cells.peek().is_none_or(|it| it.is_empty());
            heading::is_rule(*row)
                || row.is_one_cell() && !row.is_numbers()
                || !(lacks_values || cells.any(is_value))
        };
        let first =
            rows(text, separator).take(heading::MAX_HEADING_ROWS).find(|row| !is_heading(row));
        let first =
            first.ok_or_else(|| invalid("these columns hold no numbers; they count from 0"))?;
        Ok(Self { separator, top: first.number, positions, model: (first.number, first.width()) })
    }

    /// Refuses a row that would be left out though it looks like the others.
    pub fn check_comments(&self, text: &str) -> Result<()> {
        let has_values =
            |row: &Row| self.positions.iter().all(|at| row.cells().nth(*at).is_some_and(is_number));
        let mut lines = Row::all_lines(text, self.separator);
        let found = lines
            .find(|row| row.may_be_a_comment() && row.width() == self.model.1 && has_values(row));
        let message = "this may be a comment or a row; put its label in quotes, or a space after its first character";
        found.map_or(Ok(()), |row| Err(fault(row, message)))
    }

    /// A separator inside a label would shift the columns after it.
    pub fn check_width(&self, row: Row) -> Result<()> {
        let ((model, wanted), width) = (self.model, row.width());
        if width == wanted {
            return Ok(());
        }
        Err(fault(
            row,
            format!(
                "it has {width} cells and row {model} has {wanted}; put quotes around text that holds the separator"
            ),
        ))
    }
}

fn named(columns: &[Column]) -> impl Iterator<Item = &str> {
    columns
        .iter()
        .filter_map(|column| if let Column::Name(name) = column { Some(&**name) } else { None })
}

fn positions(header: Option<Row>, columns: &[Column]) -> Option<Vec<usize>> {
    let position = |column: &Column| match column {
        Column::Name(name) => header?.cells().position(|cell| cell == name),
        Column::Number(number) => Some(*number),
    };
    columns.iter().map(position).collect()
}

fn no_header(text: &str, separator: char, columns: &[Column]) -> crate::array::Error {
    let above = rows(text, separator).take_while(|row| !row.cells().any(is_number));
    let names = Vec::from_iter(
        above.take(heading::MAX_HEADING_ROWS).last().into_iter().flat_map(Row::cells).take(40),
    );
    let missing = named(columns).find(|name| !names.contains(name)).unwrap_or_default();
    invalid(match names.is_empty() {
        true => {
            format!("it has no header that names `{missing}`; give the columns by number, from 0")
        }
        false => format!("it has no column `{missing}`; it has `{:.400}`", names.join("`, `")),
    })
}
