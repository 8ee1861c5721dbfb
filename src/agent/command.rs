//! What a command line will start.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::path::Path;

use crate::text::Text;

/// The servers that multiprocessing, joblib and Celery start. They run none of the program, and
/// outlive it.
const HELPERS: [&str; 3] =
    ["resource_tracker import main", "semaphore_tracker import main", "forkserver import main"];

pub struct Command(Vec<String>);

impl Command {
    pub fn new(words: &[OsString]) -> Self {
        Self(words.iter().map(|word| word.to_string_lossy().into_owned()).collect())
    }

    /// One short line.
    pub fn title(&self) -> String {
        Text::from(self.0.join(" ")).to_string().chars().take(150).collect()
    }

    pub fn is_helper(&self) -> bool {
        let is_helper = |code: &String| HELPERS.iter().any(|helper| code.contains(helper));
        self.0.windows(2).any(|pair| pair[0] == "-c" && is_helper(&pair[1]))
    }

    /// The letters of the interpreter's options, if running `program` this way starts a Python.
    pub fn python_options(&self, program: &Path) -> Option<String> {
        if is_python(program.as_os_str()) {
            return Some(option_letters(self.0.iter().skip(1).map(String::as_str)));
        }
        let mut start = Vec::new();
        let file = program.is_file().then(|| std::fs::File::open(program).ok())??;
        file.take(1024).read_to_end(&mut start).ok()?;
        let start = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
        let mut lines = start.lines();
        // Installers go through the shell where the interpreter's path is too long for a #! line.
        let (first, second) =
            (lines.next()?, lines.next().and_then(|l| l.strip_prefix("'''exec'")));
        let words = second.unwrap_or(first).split_whitespace();
        let mut words = words.map(|word| word.trim_matches(['"', '\'']));
        words.find(|word| is_python(OsStr::new(word))).map(|_| option_letters(words))
    }
}

fn is_python(program: &OsStr) -> bool {
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let version = name.trim_end_matches(".exe").strip_prefix("python");
    version.is_some_and(|it| it.chars().all(|c| c.is_ascii_digit() || ".dtw".contains(c)))
}

fn option_letters<'a>(mut words: impl Iterator<Item = &'a str>) -> String {
    let mut letters = String::new();
    while let Some(cluster) = words.next().and_then(|word| word.strip_prefix('-')) {
        match cluster {
            "" | "-" => break,
            "-check-hash-based-pycs" => drop(words.next()),
            long if long.starts_with('-') => {}
            _ => {
                let plain = cluster.find(['c', 'm', 'W', 'X']).unwrap_or(cluster.len());
                letters += &cluster[..plain];
                match &cluster[plain..] {
                    program if program.starts_with(['c', 'm']) => break,
                    "W" | "X" => drop(words.next()),
                    _ => {}
                }
            }
        }
    }
    letters
}
