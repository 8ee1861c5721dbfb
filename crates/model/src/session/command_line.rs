//! Tells a command's name from its arguments, which may hold passwords.

use std::path::Path;

use crate::Text;

pub fn is_python(program: &str) -> bool {
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let version = name.trim_end_matches(".exe").strip_prefix("python");
    version.is_some_and(|it| it.chars().all(|c| c.is_ascii_digit() || ".dtw".contains(c)))
}

/// Parses the words after `python` into its option letters and the words that name what it runs.
pub fn python_options<'a>(mut words: impl Iterator<Item = &'a str>) -> (String, Vec<&'a str>) {
    let mut letters = String::new();
    while let Some(word) = words.next() {
        match word.strip_prefix('-') {
            None | Some("") => return (letters, vec![word]),
            Some("-") => return (letters, words.take(1).collect()),
            Some("-check-hash-based-pycs") => drop(words.next()),
            Some(long) if long.starts_with('-') => {}
            Some(cluster) => {
                let plain = cluster.find(['c', 'm', 'W', 'X']).unwrap_or(cluster.len());
                letters += &cluster[..plain];
                match &cluster[plain..] {
                    code if code.starts_with('c') => return (letters, vec!["-c"]),
                    "m" => return (letters, ["-m"].into_iter().chain(words.next()).collect()),
                    module if module.starts_with('m') => {
                        return (letters, vec!["-m", &module[1..]]);
                    }
                    "W" | "X" => drop(words.next()),
                    _ => {}
                }
            }
        }
    }
    (letters, Vec::new())
}

/// `sys.argv` with the program's name restored from `sys.orig_argv`. The name is missing before `-m` has found
/// its module, and if the program has shifted its arguments.
pub fn with_name_first(argv: Vec<Text>, original: &[Text]) -> Vec<Text> {
    let original: Vec<_> = original.iter().skip(1).map(Text::to_unicode).collect();
    let mut words = original.iter().map(|it| &**it);
    let (_, name) = python_options(words.by_ref());
    let Some(first) = argv.first().map(Text::to_unicode) else { return argv };
    let arguments = match name[..] {
        ["-m", _] if first == "-m" => &argv[1..],
        // A worker of `multiprocessing` takes its parent's `sys.argv`.
        ["-c"] if original.last().is_some_and(|it| it == "--multiprocessing-fork") => return argv,
        [script] if first == script => return argv,
        _ if words.any(|it| it == first) => &argv[..],
        _ => return argv,
    };
    name.into_iter().map(Text::from).chain(arguments.iter().cloned()).collect()
}

/// The program, and for a Python the script or module that it runs.
pub fn without_arguments<'a>(words: &[&'a str]) -> Vec<&'a str> {
    let is_separator = |c: char| !c.is_alphanumeric() && !"+-./_".contains(c);
    match *words {
        // A process may have written a title over its first word, and put its arguments anywhere in it.
        [title, ..] if title.contains(is_separator) && !Path::new(title).exists() => {
            title.split(is_separator).filter(|it| !it.is_empty()).take(1).collect()
        }
        [python, ref rest @ ..] if is_python(python) => {
            [python].into_iter().chain(python_options(rest.iter().copied()).1).collect()
        }
        _ => words.iter().take(1).copied().collect(),
    }
}

/// Removes the arguments from a gap's text, where a command is in brackets or follows "replaced itself with".
pub fn sentence_without_arguments(text: &str) -> String {
    const REPLACED: &str = " replaced itself with ";
    let place = match (text.find(" ("), text.find(REPLACED)) {
        _ if !text.starts_with("process ") => None,
        (_, Some(at)) => text.rfind(", which ").map(|end| at + REPLACED.len()..end),
        (Some(at), _) if text.ends_with(')') && !text.contains("(os error") => {
            Some(at + 2..text.len() - 1)
        }
        _ => None,
    };
    let Some(place) = place.filter(|it| !it.is_empty()) else { return text.into() };
    let words: Vec<_> = text[place.clone()].split(' ').collect();
    [&text[..place.start], &without_arguments(&words).join(" "), &text[place.end..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_are_left() {
        let cases = [
            ("/bin/python3.13 -uX key=secret -Werror app.py secret", "/bin/python3.13 app.py"),
            ("python -Bm shop secret", "python -m shop"),
            ("python -mshop secret", "python -m shop"),
            ("python -cprint('secret')", "python -c"),
            ("python -- -odd.py secret", "python -odd.py"),
            ("python - secret", "python -"),
            ("psql postgresql://app:secret@db", "psql"),
        ];
        for (line, expected) in cases {
            assert_eq!(without_arguments(&line.split(' ').collect::<Vec<_>>()).join(" "), expected);
        }
        for title in ["[worker: --key=secret]", "worker[a://u:secret@b]", "worker secret/python"] {
            assert_eq!(without_arguments(&[title, ""]), ["worker"]);
        }
    }

    #[test]
    fn the_name_comes_first_whatever_the_program_has_done() {
        let words = |line: &str| line.split(' ').map(Text::from).collect::<Vec<_>>();
        for (original, argv, expected) in [
            ("python -u a.py a.py x", "a.py a.py x", "a.py a.py x"),
            ("python a.py secret x", "secret x", "a.py secret x"),
            ("python -c pass secret", "secret", "-c secret"),
            ("python -Bmshop x", "-m x", "-m shop x"),
            ("python -m shop x", "/shop/__main__.py x", "/shop/__main__.py x"),
        ] {
            assert_eq!(with_name_first(words(argv), &words(original)), words(expected));
        }
    }

    #[test]
    fn sentences_lose_only_the_arguments() {
        let cases = [
            ("process 1 did not save: it was killed (python a.py x (y))", "(python a.py)"),
            (
                "process 1 replaced itself with psql x, which y, which is not Python",
                "psql, which is",
            ),
            ("process 1 did not save: out: No space left (os error 28)", "(os error 28)"),
        ];
        for (text, part) in cases {
            let short = sentence_without_arguments(text);
            assert!(short.contains(part) && !short.contains(" x"), "{short}");
        }
    }
}
