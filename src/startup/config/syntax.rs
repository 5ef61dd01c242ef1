//! The lines of `/etc/slimguard.conf`: a program's path, and then its options or `glibc`.

/// What a line says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rule<'a> {
    pub(super) program: &'a [u8],
    /// The text of the options, or none to hand the program back.
    pub(super) options: Option<&'a [u8]>,
}

/// The number of each line that is more than a comment, and its rule or what is wrong with it.
pub(super) fn rules(text: &[u8]) -> impl Iterator<Item = (usize, Result<Rule<'_>, &'static str>)> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let lines = text.split(|&byte| byte == b'\n');
    let lines = lines.flat_map(|line| line.trim_ascii_end().split(|&byte| byte == b'\r'));
    let lines = (1..).zip(lines.map(|line| without_comment(line).trim_ascii()));
    lines.filter(|(_, line)| !line.is_empty()).map(|(number, line)| (number, rule(line)))
}

/// A comment starts at a `#` that begins a word outside quotes.
fn without_comment(line: &[u8]) -> &[u8] {
    let (mut is_quoted, mut previous) = (false, b' ');
    let starts_comment = |&byte: &u8| {
        is_quoted ^= byte == b'"';
        core::mem::replace(&mut previous, byte).is_ascii_whitespace() && byte == b'#' && !is_quoted
    };
    line.splitn(2, starts_comment).next().unwrap_or(line)
}

fn rule(line: &[u8]) -> Result<Rule<'_>, &'static str> {
    let (is_quoted, line) = line.strip_prefix(b"\"").map_or((false, line), |rest| (true, rest));
    let ends = |&byte: &u8| if is_quoted { byte == b'"' } else { byte.is_ascii_whitespace() };
    let mut parts = line.splitn(2, ends);
    let (program, rest) = (parts.next().unwrap_or(line), parts.next().map(<[u8]>::trim_ascii));
    match (program, rest) {
        (_, None) if is_quoted => Err("the path lacks its closing quote"),
        _ if program != b"*" && !program.starts_with(b"/") => {
            Err("a line starts with a program's absolute path, or with * for all")
        }
        ([.., b'/'], _) => Err("the path is a directory; add * for the programs in it"),
        (_, None | Some([])) => Err("the path needs a space after it, and then options or glibc"),
        ([.., b':' | b',' | b';' | b'='], _) if !is_quoted => {
            Err("only a space may come between the path and its options")
        }
        (_, Some(word)) if word.eq_ignore_ascii_case(b"glibc") => {
            Ok(Rule { program, options: None })
        }
        (_, options) => Ok(Rule { program, options }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::vec::Vec;

    fn read(text: &str) -> Vec<Result<Rule<'_>, &'static str>> {
        rules(text.as_bytes()).map(|(_, rule)| rule).collect()
    }

    #[test]
    fn the_ways_to_save_a_file_agree() {
        let clean = read("/a#b x=\"1 #2\"\n\"/c d\" glibc\n");
        let first = Rule { program: b"/a#b", options: Some(b"x=\"1 #2\"") };
        assert_eq!(clean, [Ok(first), Ok(Rule { program: b"/c d", options: None })]);
        for text in [
            "\u{feff}/a#b x=\"1 #2\"\r\n\"/c d\" glibc\r\n",
            "/a#b x=\"1 #2\"\r\"/c d\" GLIBC",
            "# Title\n\n \t/a#b\tx=\"1 #2\"  # why\n  \n\"/c d\"   Glibc\t#\n\n",
        ] {
            assert_eq!(read(text), clean, "{text:?}");
        }
    }

    #[test]
    fn a_line_that_could_only_be_misread_is_a_mistake() {
        for line in
            ["php glibc", "~/x glibc", "/x", "/x=glibc", "/x: glibc", "/x/ glibc", "\"/x glibc"]
        {
            assert!(matches!(read(line)[..], [Err(_)]), "{line}");
        }
        assert_eq!(rules(b"#\r\n\r\nx").next().map(|(number, _)| number), Some(3));
    }
}
