//! The flame graph, which inferno draws from a line of folded frames for each stack.

use anyhow::Result;
use inferno::flamegraph::color::{BasicPalette, Palette};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::View;
use super::stacks::{Stacks, file_name, function_name};
use crate::symbols::Place;
use crate::text::printable;

/// What inferno draws for no input is an error message.
const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="60">
<text x="600" y="35" text-anchor="middle" font-family="monospace">No memory in this view</text>
</svg>
"#;

pub fn draw(stacks: &Stacks, view: View, title: &str) -> Result<Vec<u8>> {
    // inferno's sums must not overflow, whatever a file says.
    let most = i128::from(i64::MAX) / stacks.iter().count().max(1) as i128;
    let amounts = stacks.iter().map(|(stack, amount)| (stack, amount(view).bytes.min(most)));
    let lines: Vec<String> = amounts
        .filter(|&(_, bytes)| bytes > 0)
        .map(|(stack, bytes)| format!("{} {bytes}", fold(stacks, stack)))
        .collect();
    if lines.is_empty() {
        return Ok(EMPTY.into());
    }
    let mut options = Options::default();
    options.title = title.into();
    options.count_name = "bytes".into();
    options.colors = Palette::Basic(BasicPalette::Mem);
    options.deterministic = true;
    options.min_width = 0.05;
    options.text_truncate_direction = TextTruncateDirection::Right;
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
    Ok(svg)
}

/// Outermost first. Only the call site has its line, so that each caller stays one box.
fn fold(stacks: &Stacks, stack: &[usize]) -> String {
    let (site_index, site) = stacks.site(stack);
    let name = |(index, place): (usize, &Place)| match (&place.file, place.line) {
        (Some(file), Some(line)) if index == site_index => {
            as_frame(&format!("{} at {}:{line}", function_name(place), file_name(file)))
        }
        _ => as_frame(&function_name(place)),
    };
    let mut names: Vec<String> = stacks.places(stack).enumerate().map(name).collect();
    names.reverse();
    if names.is_empty() { site.to_string() } else { names.join(";") }
}

/// In a folded line, `;` parts frames, `# ` starts a comment and a last word of digits is a count.
/// Characters that look the same take their place.
fn as_frame(name: &str) -> String {
    let name = printable(name.trim()).replace(';', "\u{37e}").replace("# ", "#\u{a0}");
    match name.rsplit_once(' ') {
        Some((start, end)) if end.chars().all(|c| c.is_ascii_digit() || c == '.') => {
            format!("{start}\u{a0}{end}")
        }
        _ => name,
    }
}

#[test]
fn a_name_cannot_be_taken_for_folded_syntax() {
    assert_eq!(as_frame("f<[u8; 8]>"), "f<[u8\u{37e} 8]>");
    assert_eq!(as_frame("# a\nb 12 "), "#\u{a0}a\\nb\u{a0}12");
}
