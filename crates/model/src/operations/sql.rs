//! Reduces an SQL statement to its shape.
//!
//! Only words and punctuation are copied. Any other token becomes `?`, so a kind of literal that is unknown here is safe.

use sqlparser::dialect::{MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer, Word};

/// Only the start of a longer statement is read.
pub const MOST_BYTES: usize = 1 << 15;
const VALUE: &str = "?";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    Postgres,
    MySql,
    Sqlite,
}

pub fn normalize(statement: &str, dialect: Dialect) -> String {
    let start = &statement[..statement.floor_char_boundary(MOST_BYTES)];
    let is_cut = start.len() < statement.len();
    let grammar: &dyn sqlparser::dialect::Dialect = match dialect {
        Dialect::Postgres => &PostgreSqlDialect {},
        Dialect::MySql => &MySqlDialect {},
        Dialect::Sqlite => &SQLiteDialect {},
    };
    let text =
        if dialect == Dialect::Sqlite { start.into() } else { without_percent_placeholders(start) };
    let mut tokens = Vec::new();
    let is_read =
        Tokenizer::new(grammar, &text).tokenize_with_location_into_buf(&mut tokens).is_ok();
    let mut spaced = Vec::new();
    let mut follows_space = false;
    for token in tokens.into_iter().map(|it| it.token) {
        match token {
            Token::Whitespace(_) => follows_space = true,
            token => spaced.push((std::mem::take(&mut follows_space), token)),
        }
    }
    if !is_read && !is_cut || is_misread(&spaced) {
        return match spaced.first() {
            Some((_, Token::Word(word))) if word.keyword != Keyword::NoKeyword => {
                word.value.clone()
            }
            _ => VALUE.into(),
        };
    }
    let mut shape =
        Shape { dialect, pieces: Vec::new(), commas: vec![None], clause: Clause::Start };
    for (at, (follows_space, token)) in spaced.iter().enumerate() {
        let previous = at.checked_sub(1).map(|at| &spaced[at].1);
        shape.add(*follows_space, [previous, Some(token), spaced.get(at + 1).map(|it| &it.1)]);
    }
    shape.finish() + if is_cut { " ..." } else { "" }
}

/// Whether the server would have put a comment's or a string's end elsewhere, so that the rest may be inside out.
fn is_misread(tokens: &[(bool, Token)]) -> bool {
    let is_stray = |token: &Token| match token {
        Token::CustomBinaryOperator(text) => text.contains("--") || text.contains("/*"),
        _ => *token == Token::Backslash,
    };
    let is_joined = |pair: &[(bool, Token)]| {
        matches!(
            pair,
            [
                (_, Token::SingleQuotedString(_) | Token::DoubleQuotedString(_)),
                (false, Token::Word(_))
            ]
        )
    };
    tokens.iter().any(|it| is_stray(&it.1)) || tokens.windows(2).any(is_joined)
}

/// `%s` and `%(name)s` belong to the drivers and not to SQL. Each becomes a number, which is then taken out like any.
fn without_percent_placeholders(statement: &str) -> String {
    let (mut text, mut rest) = (String::new(), statement);
    while let Some((before, after)) = rest.split_once('%') {
        let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
        let name = after
            .strip_prefix('(')
            .and_then(|it| it.trim_start_matches(is_in_name).strip_prefix(')'));
        let placeholder = name
            .unwrap_or(after)
            .strip_prefix(['s', 'b', 't'])
            .filter(|it| !it.starts_with(is_in_name));
        text += before;
        text.push(if placeholder.is_some() { '0' } else { '%' });
        rest = placeholder.or(after.strip_prefix('%')).unwrap_or(after);
    }
    text + rest
}

/// The part of a statement that is being read, as far as that decides whether a word is a value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Clause {
    Start,
    /// `SET name` or `PRAGMA name`, whose value needs no quotes.
    Setting,
    SettingValue,
    /// An `ALTER`, which may end in a setting.
    Alteration,
    /// The table and the columns of an `INSERT`.
    InsertTarget,
    /// After an `UPDATE`'s `SET`.
    Assignments,
    Other,
}

struct Piece {
    follows_space: bool,
    text: String,
}

struct Shape {
    dialect: Dialect,
    pieces: Vec<Piece>,
    /// For the statement and each open bracket, the index of its latest comma.
    commas: Vec<Option<usize>>,
    clause: Clause,
}

/// A token, between the one before it and the one after.
type Neighbours<'a> = [Option<&'a Token>; 3];

fn keyword(token: Option<&Token>) -> Keyword {
    if let Some(Token::Word(word)) = token { word.keyword } else { Keyword::NoKeyword }
}

impl Shape {
    fn add(&mut self, mut follows_space: bool, tokens: Neighbours<'_>) {
        let [previous, Some(token), next] = tokens else { return };
        let text = token.to_string();
        let is_value = match token {
            // The tokenizer takes the rest of a number such as `0XFF` for a word.
            Token::Word(_) if !follows_space && matches!(previous, Some(Token::Number(..))) => {
                return;
            }
            Token::Word(word) => self.is_value(word, tokens),
            _ => text.contains(|c: char| !c.is_ascii_punctuation() || "'\"`".contains(c)),
        };
        // A sign, or the mark of a named placeholder, is a part of the value.
        let is_marked = match previous {
            Some(Token::Minus | Token::Plus) => is_value && !self.has_operand_before_last(),
            Some(Token::Colon | Token::AtSign) => is_value && self.dialect == Dialect::Sqlite,
            _ => false,
        };
        if is_marked && let Some(mark) = self.pieces.pop() {
            follows_space = mark.follows_space;
        }
        match token {
            Token::LParen | Token::LBracket => self.commas.push(None),
            Token::RParen | Token::RBracket if self.commas.len() > 1 => drop(self.commas.pop()),
            Token::Comma => {
                self.commas.pop();
                self.commas.push(Some(self.pieces.len()));
            }
            _ => {}
        }
        self.pieces.push(Piece { follows_space, text: if is_value { VALUE.into() } else { text } });
        self.drop_repeated_item(next);
        self.clause = self.clause_after(token);
    }

    fn has_operand_before_last(&self) -> bool {
        let Some(Piece { text, .. }) = self.pieces.iter().nth_back(1) else { return false };
        let is_keyword = ["and", "between", "else", "limit", "or", "select", "then", "when"]
            .contains(&&*text.to_lowercase());
        !is_keyword && text.ends_with(|c: char| c.is_alphanumeric() || "?)]\"`_".contains(c))
    }

    fn clause_after(&self, token: &Token) -> Clause {
        use Keyword::*;
        match (self.clause, token, keyword(Some(token))) {
            (_, Token::SemiColon, _) => Clause::Start,
            (Clause::Start, _, INSERT | REPLACE) => Clause::InsertTarget,
            (Clause::Start | Clause::Alteration, _, SET | PRAGMA) => Clause::Setting,
            (Clause::Start, _, ALTER) | (Clause::Alteration, ..) => Clause::Alteration,
            (Clause::Setting, Token::Eq | Token::LParen | Token::Assignment, _)
            | (Clause::Setting, _, TO | ROLE | AUTHORIZATION | ZONE | NAMES) => {
                Clause::SettingValue
            }
            (Clause::Setting | Clause::SettingValue, ..) => self.clause,
            (_, _, SET) => Clause::Assignments,
            (Clause::Start, ..)
            | (_, _, VALUES | SELECT | FROM | WHERE | ORDER | LIMIT | RETURNING) => Clause::Other,
            _ => self.clause,
        }
    }

    fn is_value(&self, word: &Word, tokens: Neighbours<'_>) -> bool {
        let [previous, _, next] = tokens;
        let is_placeholder = matches!(previous, Some(Token::Colon | Token::AtSign))
            || word.quote_style.is_none() && word.value.starts_with(['$', '@']);
        // Libraries make up a new name for each savepoint and cursor.
        let is_made_up = matches!(keyword(previous), Keyword::SAVEPOINT | Keyword::DECLARE);
        let is_quoted_value = word.quote_style == Some('"')
            && match self.dialect {
                Dialect::Postgres => false,
                Dialect::MySql => true,
                Dialect::Sqlite => !self.needs_name(previous, next),
            };
        // SQLite takes a bare word for a string where it is a column's default.
        let is_default = self.dialect == Dialect::Sqlite
            && keyword(previous) == Keyword::DEFAULT
            && word.keyword != Keyword::VALUES;
        matches!(word.keyword, Keyword::TRUE | Keyword::FALSE)
            || is_default
            || word.quote_style.is_none() && word.value.starts_with(|c: char| c.is_ascii_digit())
            || self.clause == Clause::SettingValue
            || is_placeholder && self.dialect == Dialect::Sqlite
            || is_made_up
            || is_quoted_value
    }

    /// SQLite takes a word in double quotes for a string wherever one may stand, if no column has that name.
    fn needs_name(&self, previous: Option<&Token>, next: Option<&Token>) -> bool {
        use Keyword::*;
        let begins_assignment = self.clause == Clause::Assignments
            && self.commas.len() == 1
            && (previous == Some(&Token::Comma) || keyword(previous) == SET);
        let follows_distinct = self
            .pieces
            .iter()
            .nth_back(1)
            .is_some_and(|it| it.text.eq_ignore_ascii_case("distinct"));
        [previous, next].contains(&Some(&Token::Period))
            || matches!(keyword(previous), JOIN | UPDATE | TABLE | INDEX | AS | REFERENCES)
            || keyword(previous) == FROM && !follows_distinct
            || self.clause == Clause::InsertTarget
            || begins_assignment
    }

    /// Turns `?, ?` into `?`, and `(?), (?)` into `(?)`.
    fn drop_repeated_item(&mut self, next: Option<&Token>) {
        let Some(&Some(comma)) = self.commas.last() else { return };
        let (Some(before), Some(item)) = (self.pieces.get(..comma), self.pieces.get(comma + 1..))
        else {
            return;
        };
        let is_row = item.first().is_some_and(|it| it.text == "(");
        let is_whole = is_row
            || next.is_none_or(|it| {
                matches!(it, Token::Comma | Token::RParen | Token::RBracket | Token::SemiColon)
            });
        let begins_item = |it: &Piece| {
            [",", "(", "[", "values"].iter().any(|text| it.text.eq_ignore_ascii_case(text))
        };
        let is_repeated = is_whole
            && before.iter().nth_back(item.len()).is_some_and(begins_item)
            && item.iter().rev().zip(before.iter().rev()).all(|(a, b)| a.text == b.text)
            && item.iter().any(|it| it.text == VALUE);
        if is_repeated {
            self.pieces.truncate(comma);
            self.commas.pop();
            self.commas.push(None);
        }
    }

    fn finish(mut self) -> String {
        while self.pieces.pop_if(|it| it.text == ";").is_some() {}
        let mut text = String::new();
        for piece in self.pieces {
            text += if piece.follows_space && !text.is_empty() { " " } else { "" };
            text += &piece.text;
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::Dialect::*;
    use super::*;

    #[test]
    fn statements_of_one_shape_have_one_text() {
        for (dialect, statement, expected) in [
            (
                Postgres,
                "SELECT name\n FROM author /* a */ WHERE id IN (1, -2, %s); -- b",
                "SELECT name FROM author WHERE id IN (?)",
            ),
            (
                Postgres,
                "select \"a\" from t where b=%(b)s and c - 1 %% 2 = -$1",
                "select \"a\" from t where b=? and c - ? % ? = ?",
            ),
            (
                Postgres,
                "SELECT f($1::INT, $2::INT, $3::INT), ARRAY[1, 2], true",
                "SELECT f(?::INT), ARRAY[?], ?",
            ),
            (
                Postgres,
                "INSERT INTO t (a, b) VALUES (1, now()), (2, now()), (3, now())",
                "INSERT INTO t (a, b) VALUES (?, now())",
            ),
            (Postgres, "RELEASE SAVEPOINT \"s140_x1\"", "RELEASE SAVEPOINT ?"),
            (MySql, "INSERT INTO `t` VALUES (%s, %s), (%s, %s)", "INSERT INTO `t` VALUES (?)"),
            (
                Sqlite,
                "SELECT a FROM t WHERE b IN (?, ?2, :c, @d, $e)",
                "SELECT a FROM t WHERE b IN (?)",
            ),
            (
                Sqlite,
                r#"UPDATE "t" SET "a" = ?, "b" = ? WHERE "t"."id" = ?"#,
                r#"UPDATE "t" SET "a" = ?, "b" = ? WHERE "t"."id" = ?"#,
            ),
            (
                Sqlite,
                r#"INSERT INTO "t" ("a", "b") VALUES ("x", 1)"#,
                r#"INSERT INTO "t" ("a", "b") VALUES (?)"#,
            ),
            (Sqlite, "SELECT a FROM t WHERE b = 'open", "SELECT"),
            (Sqlite, "SELECT a = 1, 2, f(1, 2+3)", "SELECT a = ?, ?, f(?, ?+?)"),
        ] {
            assert_eq!(normalize(statement, dialect), expected);
        }
    }

    #[test]
    fn sqlite_keeps_a_word_in_double_quotes_only_where_it_must_be_a_name() {
        for statement in [r#"VACUUM INTO "hunter""#, r#"UPDATE t SET a = 1 ORDER BY a, "hunter""#] {
            assert!(!normalize(statement, Sqlite).contains("hunter"), "{statement}");
        }
    }

    #[test]
    fn a_bare_default_is_a_value_in_sqlite() {
        let shape = |it| normalize(it, Dialect::Sqlite);
        assert_eq!(shape("CREATE TABLE t(a DEFAULT secret)"), "CREATE TABLE t(a DEFAULT ?)");
        assert_eq!(shape("ALTER TABLE t ADD a DEFAULT [secret]"), "ALTER TABLE t ADD a DEFAULT ?");
        assert_eq!(shape("INSERT INTO t DEFAULT VALUES"), "INSERT INTO t DEFAULT VALUES");
    }

    #[test]
    fn no_value_is_left() {
        let everywhere = [
            "'secret'",
            "'a''secret'",
            "x'5ec7e7'",
            "N'secret'",
            "731",
            "7.31e5",
            "0x731",
            "0X5ec7",
            "0b731",
            "1 /* secret */",
            "1 -- secret\n",
            "'secret",
            "1 /* secret",
            "'%s secret %'",
        ];
        let of_postgres = [
            "$$secret$$",
            "$a$ $$ secret $a$",
            r"E'\' secret'",
            "U&'secret'",
            r"'\' || 'secret'",
            "1 /* /* */ secret */",
            "1 +-- secret\n 1",
            "1 @/* secret */ 1",
            "$$secret",
            "'a'\n'secret'",
            "731_731",
            "a ||/* secret */b",
            "a ->>-- secret\nb",
            "a ~~/* it's */ 'a secret' ~~/* it's */ b",
            "E'a'\n'b\\' secret \\''",
        ];
        let of_mysql = [
            r#""secret""#,
            r"'\' secret'",
            r#""\" secret""#,
            "1 # secret\n",
            "_utf8'secret'",
            "1 /*! 'secret' */",
            "1 /*!50000 + 'secret' */",
            "1 /*+ secret */",
            r"f('C:\', 'a secret', 'D:\') -- '",
        ];
        let of_sqlite = [
            r#""secret""#,
            r#"f(1, "secret")"#,
            r#"b IS DISTINCT FROM "secret""#,
            r"'\' || 'secret'",
            "1 /* /* */ || '*/ secret'",
        ];
        for (dialect, own) in
            [(Postgres, &of_postgres[..]), (MySql, &of_mysql), (Sqlite, &of_sqlite)]
        {
            for value in everywhere.iter().chain(own) {
                for padding in [0, MOST_BYTES - 24] {
                    let statement =
                        format!("UPDATE t SET a ={} {value} WHERE b", " ".repeat(padding));
                    let text = normalize(&statement, dialect);
                    assert!(
                        text.starts_with("UPDATE")
                            && !["secr", "5ec", "73"].iter().any(|it| text.contains(it)),
                        "{value} gave {text}"
                    );
                }
            }
            for statement in [
                "PRAGMA key = hunter",
                "SET a.b TO hunter",
                "SET ROLE hunter",
                "SET @a := hunter",
                "ALTER ROLE a SET b = hunter",
                "hunter '",
            ] {
                assert!(!normalize(statement, dialect).contains("hunter"), "{statement}");
            }
        }
    }
}
