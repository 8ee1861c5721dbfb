//! What a command line will start.

use std::ffi::OsString;
use std::io::Read;
use std::path::Path;

use yrs_model::Text;
use yrs_model::session::command_line::{self, is_python, python_options};

/// The servers that multiprocessing, joblib and Celery start. They run none of the program, and
/// outlive it.
const HELPERS: [&str; 3] =
    ["resource_tracker import main", "semaphore_tracker import main", "forkserver import main"];

pub struct Command(Vec<String>);

impl Command {
    pub fn new(words: &[OsString]) -> Self {
        Self(words.iter().map(|word| word.to_string_lossy().into_owned()).collect())
    }

    /// The command as one short line.
    pub fn title(&self, keeps_arguments: bool) -> String {
        let words: Vec<_> = self.0.iter().map(String::as_str).collect();
        let words = if keeps_arguments { words } else { command_line::without_arguments(&words) };
        Text::from(words.join(" ")).to_string().chars().take(150).collect()
    }

    pub fn is_helper(&self) -> bool {
        let is_helper = |code: &String| HELPERS.iter().any(|helper| code.contains(helper));
        self.0.windows(2).any(|pair| pair[0] == "-c" && is_helper(&pair[1]))
    }

    /// The letters of the interpreter's options, if running `program` this way starts a Python.
    pub fn python_options(&self, program: &Path) -> Option<String> {
        if is_python(&program.to_string_lossy()) {
            return Some(python_options(self.0.iter().skip(1).map(String::as_str)).0);
        }
        let mut start = Vec::new();
        let file = program.is_file().then(|| std::fs::File::open(program).ok())??;
        file.take(1024).read_to_end(&mut start).ok()?;
        let start = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
        let mut lines = start.lines();
        // Installers go through the shell where the interpreter's path is too long for a #! line.
        let first = lines.next()?;
        let second = lines.next().and_then(|line| line.strip_prefix("'''exec'"));
        let words = second.unwrap_or(first).split_whitespace();
        let mut words = words.map(|word| word.trim_matches(['"', '\'']));
        words.find(|word| is_python(word)).map(|_| python_options(words).0)
    }
}
