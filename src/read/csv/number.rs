//! Numbers as people write them: 1234.5, 1,234.5, 1234,5 or 1.234,5.

use lexical_core::ParseFloatOptions;
use lexical_core::format::STANDARD;

/// The decimal mark of a CSV file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Decimal {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

const POINT: ParseFloatOptions = ParseFloatOptions::new();
const COMMA: ParseFloatOptions = ParseFloatOptions::builder().decimal_point(b',').build_strict();

/// A number without marks for thousands.
#[inline(always)]
fn plain(cell: &[u8], decimal: Decimal) -> Option<f64> {
    lexical_core::parse_with_options::<_, STANDARD>(cell, if decimal == Decimal::Point { &POINT } else { &COMMA }).ok()
}

/// Reads a cell under one convention. Thousands, if marked, must come in threes.
fn read(cell: &[u8], decimal: Decimal) -> Option<f64> {
    let (mark, separator) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
    let text = str::from_utf8(cell).ok()?.trim();
    let whole = text.split_once(mark).map_or(text, |(whole, _)| whole);
    let separators = [separator, ' ', '\u{a0}', '\u{202f}', '\''];
    let mut groups = whole.trim_start_matches(['+', '-']).split(separators);
    let first = groups.next()?;
    let grouped = (1..=3).contains(&first.len()) && !first.starts_with('0') && groups.all(|group| group.len() == 3);
    if whole.contains(separators) && !grouped {
        return None;
    }
    let digits: String = whole.split(separators).chain([&text[whole.len()..]]).collect();
    plain(digits.as_bytes(), decimal)
}

/// The mark that a cell proves, by making sense under only one convention.
pub fn mark_shown(cell: &[u8]) -> Option<Decimal> {
    match (read(cell, Decimal::Point), read(cell, Decimal::Comma)) {
        (Some(_), None) => Some(Decimal::Point),
        (None, Some(_)) => Some(Decimal::Comma),
        _ => None,
    }
}

/// A value cell: a number, `None` if it is missing, or what is wrong with it.
#[inline]
pub fn parse(cell: &[u8], decimal: Option<Decimal>, delimiter: u8) -> Result<Option<f64>, &'static str> {
    // Semicolons separate cells where commas are decimal marks, so there 1.234 may mean thousands.
    let usual = if delimiter == b';' { Decimal::Comma } else { Decimal::Point };
    let cell = cell.trim_ascii();
    match plain(cell, decimal.unwrap_or(usual)) {
        Some(number) => Ok(Some(number)),
        None => parse_unusual(cell, decimal, usual),
    }
}

fn parse_unusual(cell: &[u8], decimal: Option<Decimal>, usual: Decimal) -> Result<Option<f64>, &'static str> {
    let is = |word: &str| cell.eq_ignore_ascii_case(word.as_bytes());
    if ["", "NA", "N/A", "#N/A", "NULL", "\\N"].into_iter().any(is) {
        return Ok(None);
    }
    if is("true") || is("false") {
        return Ok(Some(f64::from(is("true"))));
    }
    if let Some(number) = decimal.and_then(|decimal| read(cell, decimal)) {
        return Ok(Some(number));
    }
    match (read(cell, Decimal::Point), read(cell, Decimal::Comma)) {
        (None, None) => Err("is not a number"),
        _ if decimal.is_some() => Err("does not use the file's decimal mark (see --decimal)"),
        (Some(number), None) | (None, Some(number)) => Ok(Some(number)),
        (Some(point), Some(comma)) => match usual {
            _ if point.to_bits() == comma.to_bits() => Ok(Some(point)),
            Decimal::Point if cell.contains(&b'.') => Ok(Some(point)),
            Decimal::Comma if cell.contains(&b',') => Ok(Some(comma)),
            _ => {
                Err("is ambiguous: its mark may be decimal or mean thousands; pass --decimal point or --decimal comma")
            }
        },
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn plain_numbers_are_those_of_the_standard_library() {
        let mut rng = StdRng::seed_from_u64(6);
        let pieces =
            ["0", "7", "400", "9007199254740993", ".", ".", "-", "+", "e", "E", "NaN", "nan", "Inf", "infinity"];
        for _ in 0..50_000 {
            let cell: String = (0..rng.random_range(0..6)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
            for (decimal, mark) in [(Decimal::Point, "."), (Decimal::Comma, ",")] {
                let [found, expected] = [plain(cell.replace('.', mark).as_bytes(), decimal), cell.parse().ok()];
                assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{cell:?}");
            }
        }
    }

    #[test]
    fn random_cells_mean_the_same_with_their_marks_swapped() {
        let (mut rng, mut numbers) = (StdRng::seed_from_u64(5), 0);
        let pieces = ["0", "12", "345", "345", ".", ",", " ", "-", "+", "e", "'", "\u{a0}"];
        for _ in 0..50_000 {
            let cell: String = (0..rng.random_range(1..7)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
            let swapped: String = cell
                .chars()
                .map(|letter| match letter {
                    '.' => ',',
                    ',' => '.',
                    other => other,
                })
                .collect();
            let found = parse(cell.as_bytes(), Some(Decimal::Point), b'\t');
            assert_eq!(found, parse(swapped.as_bytes(), Some(Decimal::Comma), b'\t'), "{cell:?}");
            if let Ok(Some(number)) = found {
                assert_eq!(cell.replace([',', ' ', '\'', '\u{a0}'], "").parse(), Ok(number), "{cell:?}");
                numbers += 1;
            }
        }
        assert!(numbers > 5_000);
    }
}
