//! Prints rows in columns.

use std::io::{self, Write};

use anyhow::Result;

/// The cells may come from anyone's files, so none can steer the terminal.
pub fn print<const N: usize>(
    heading: Option<[&str; N]>,
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    let rows = heading.map(|names| names.map(str::to_owned)).into_iter().chain(rows);
    let rows: Vec<_> = rows.map(|row| row.map(|cell| cell.replace(char::is_control, " "))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let mut out = io::stdout().lock();
    for row in rows {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    Ok(())
}
