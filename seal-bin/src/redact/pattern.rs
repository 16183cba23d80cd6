//! Compiles patterns to Glushkov's automaton, which has one state for each byte or class in them.
//! Syntax that is not understood is refused, since a pattern that is misread is a leak.

use std::collections::BTreeSet;

type Parsed<T> = Result<T, &'static str>;

/// The most bytes, classes and groups in one pattern, once its counted repeats are written out.
const MAX_ATOMS: usize = 1024;
const SECRET_GROUP: &str = "(?<secret>";
/// The bytes of a literal that are recognised one by one. After them, a wrong guess waits as long as a right one.
const OPENING: usize = 3;
/// For this many bytes, which bounds the work for each byte of output.
const DECOYS: usize = 256;

/// What a match means.
#[derive(Clone, Copy)]
pub enum Meaning {
    Secret,
    KeyBegins,
    KeyEnds,
}

/// What becomes of output that ends part-way through a literal's opening.
#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    Waits,
    Shows,
}

#[derive(Default)]
pub struct Automaton {
    pub states: Vec<State>,
    pub starts: Vec<Start>,
}

pub struct State {
    /// The bytes that lead into this state.
    pub bytes: Bytes,
    pub is_secret: bool,
    /// Whether a match that has got this far holds its secret part back.
    pub holds: bool,
    pub followers: Vec<usize>,
    pub completes: Option<Meaning>,
}

pub struct Start {
    pub state: usize,
    /// What the byte before the match must be.
    pub after: Bytes,
}

impl Automaton {
    /// Were only right guesses held back, whoever could make a step echo them would learn `literal` a byte at a time.
    /// So its opening also leads to decoys: states that hold back any word of its length, and never match.
    pub fn add_literal(&mut self, literal: &[u8], opening: Opening) {
        let (head, tail) = literal.split_at(literal.len().min(OPENING));
        let first_state = self.states.len();
        let mut parser = Parser { automaton: self, rest: "", ignore_case: false, atoms: 0 };
        let (head, tail_part) = (parser.literal(head, true), parser.literal(tail, true));
        let word = Bytes::class('w').with(Bytes::of(b"-")).with(Bytes::of(literal));
        (0..tail.len().min(DECOYS)).fold(head.last.clone(), |last, _| {
            let decoy = parser.state(word, true);
            parser.link(&last, &decoy.first);
            decoy.last
        });
        let whole = parser.join(head, tail_part);
        self.add_rule(whole, Bytes::ALL, Meaning::Secret);
        self.states[first_state..]
            .iter_mut()
            .take(OPENING - 1)
            .for_each(|state| state.holds = opening == Opening::Waits);
    }

    pub fn add_pattern(&mut self, pattern: &str, meaning: Meaning) -> Parsed<()> {
        let mut parser = Parser { automaton: self, rest: pattern, ignore_case: false, atoms: 0 };
        parser.ignore_case = parser.eat("(?i)");
        let (line_end, not_word) = (Bytes::of(b"\r\n"), Bytes::class('w').inverse());
        loop {
            let after = parser.anchor("^", line_end, not_word).unwrap_or(Bytes::ALL);
            let branch = parser.rest;
            let mut part = parser.sequence(!pattern.contains(SECRET_GROUP))?;
            if part.may_be_empty {
                return Err("it matches empty text");
            }
            if pattern.contains(SECRET_GROUP) && !branch[..branch.len() - parser.rest.len()].contains(SECRET_GROUP) {
                return Err("one side of its | has no (?<secret>...) part");
            }
            if let Some(bytes) = parser.anchor("$", line_end, not_word) {
                let end = parser.state(bytes, false);
                part = parser.join(part, end);
            }
            parser.automaton.add_rule(part, after, meaning);
            if !parser.eat("|") {
                return if parser.rest.is_empty() { Ok(()) } else { Err("a ), $ or \\b is out of place") };
            }
        }
    }

    fn add_rule(&mut self, part: Part, after: Bytes, meaning: Meaning) {
        part.last.iter().for_each(|&state| self.states[state].completes = Some(meaning));
        self.starts.extend(part.first.iter().map(|&state| Start { state, after }));
    }
}

/// A piece of a pattern: the states in which it can begin and end.
#[derive(Default)]
struct Part {
    first: Vec<usize>,
    last: Vec<usize>,
    may_be_empty: bool,
}

const EMPTY: Part = Part { first: Vec::new(), last: Vec::new(), may_be_empty: true };

struct Parser<'a> {
    automaton: &'a mut Automaton,
    rest: &'a str,
    ignore_case: bool,
    atoms: usize,
}

impl Parser<'_> {
    fn sequence(&mut self, secret: bool) -> Parsed<Part> {
        let mut whole = EMPTY;
        while !self.rest.is_empty() && !["|", ")", "$", "\\b"].iter().any(|end| self.rest.starts_with(end)) {
            let next = self.repeated(secret)?;
            whole = self.join(whole, next);
        }
        Ok(whole)
    }

    /// An atom and its repeat count. Each copy is made by reading the atom again.
    fn repeated(&mut self, secret: bool) -> Parsed<Part> {
        let source = self.rest;
        let mut copy = self.atom(secret)?;
        let (least, most) = self.count()?;
        let (after, copies, mut whole) = (self.rest, most.unwrap_or(least).max(1), EMPTY);
        // An empty copy is the same as one fewer.
        let least = if copy.may_be_empty { 0 } else { least };
        // An optional copy follows only the one before it. If it could follow any, time would grow with the count squared.
        let mut early_ends = BTreeSet::<usize>::new();
        for number in 1..=copies {
            copy.may_be_empty = false;
            early_ends.extend(whole.last.iter().filter(|_| number > least));
            if number == copies && most.is_none() {
                self.link(&copy.last, &copy.first);
            }
            whole = self.join(whole, copy);
            self.rest = source;
            copy = if number < copies { self.atom(secret)? } else { EMPTY };
        }
        self.rest = after;
        early_ends.extend(whole.last);
        Ok(Part { first: whole.first, last: Vec::from_iter(early_ends), may_be_empty: least == 0 })
    }

    fn count(&mut self) -> Parsed<(usize, Option<usize>)> {
        const BAD: &str = "a repeat looks like {8}, {8,} or {8,16}";
        let marks = [("?", (0, Some(1))), ("*", (0, None)), ("+", (1, None))];
        if let Some((_, count)) = marks.into_iter().find(|(mark, _)| self.eat(mark)) {
            return Ok(count);
        }
        if !self.eat("{") {
            return Ok((1, Some(1)));
        }
        let inside;
        (inside, self.rest) = self.rest.split_once('}').ok_or(BAD)?;
        let (least, most) = inside.split_once(',').unwrap_or((inside, inside));
        match (least.parse(), most.parse()) {
            (Ok(least), _) if most.is_empty() => Ok((least, None)),
            (Ok(least), Ok(most)) if most >= least.max(1) => Ok((least, Some(most))),
            _ => Err(BAD),
        }
    }

    fn atom(&mut self, secret: bool) -> Parsed<Part> {
        self.atoms += 1;
        if self.atoms > MAX_ATOMS {
            return Err("it is longer than 1,024 items once its repeats are written out");
        }
        if self.eat(SECRET_GROUP) {
            return self.group(true);
        }
        let bytes = match self.next()? {
            '(' if self.eat("?:") || !self.rest.starts_with('?') => return self.group(secret),
            '(' => return Err("the only groups are (...), (?:...) and (?<secret>...), and (?i) comes first"),
            '?' | '*' | '+' | '{' => return Err("a repeat follows nothing, or another repeat"),
            '^' => return Err("a ^ is out of place"),
            '.' => Bytes::of(b"\r").inverse(),
            '[' => self.class()?,
            '\\' => self.escape()?,
            c if c.is_ascii() => self.cased(Bytes::of(&[c as u8])),
            _ if self.ignore_case => return Err("(?i) knows only ASCII letters"),
            c => return Ok(self.literal(c.encode_utf8(&mut [0; 4]).as_bytes(), secret)),
        };
        // No pattern reaches past its line.
        Ok(self.state(bytes.inverse().with(Bytes::of(b"\n")).inverse(), secret))
    }

    fn group(&mut self, secret: bool) -> Parsed<Part> {
        let mut any = Part::default();
        loop {
            let branch = self.sequence(secret)?;
            any.first.extend(branch.first);
            any.last.extend(branch.last);
            any.may_be_empty |= branch.may_be_empty;
            if !self.eat("|") {
                return if self.eat(")") { Ok(any) } else { Err("a ( is not closed, or has a $ or \\b inside") };
            }
        }
    }

    fn class(&mut self) -> Parsed<Bytes> {
        let (negated, mut bytes) = (self.eat("^"), Bytes::NONE);
        loop {
            bytes = bytes.with(match (self.next()?, self.rest.as_bytes()) {
                ('\\', _) => self.escape()?,
                ('[', [b':', ..]) => return Err("write [:alnum:] and its like as ranges, such as [A-Za-z0-9]"),
                (low, _) if !low.is_ascii() => return Err("a class holds only ASCII"),
                (low, &[b'-', high, ..]) if high != b']' => {
                    if !high.is_ascii() || high == b'\\' || high < low as u8 {
                        return Err("a range looks like a-z");
                    }
                    self.rest = &self.rest[2..];
                    Bytes::matching(|byte| (low as u8..=high).contains(&byte))
                }
                (only, _) => Bytes::of(&[only as u8]),
            });
            if self.eat("]") {
                return Ok(if negated { self.cased(bytes).inverse() } else { self.cased(bytes) });
            }
        }
    }

    fn escape(&mut self) -> Parsed<Bytes> {
        Ok(match self.next()? {
            class @ ('d' | 'w' | 's') => Bytes::class(class),
            class @ ('D' | 'W' | 'S') => Bytes::class(class.to_ascii_lowercase()).inverse(),
            't' => Bytes::of(b"\t"),
            // To grep, `\<` and `\>` are the edges of a word.
            mark if (mark.is_ascii_punctuation() || mark == ' ') && !"<>".contains(mark) => Bytes::of(&[mark as u8]),
            _ => return Err("the only escapes are \\d, \\w, \\s, their capitals, \\b, \\t and punctuation"),
        })
    }

    fn anchor(&mut self, mark: &str, line_end: Bytes, not_word: Bytes) -> Option<Bytes> {
        self.eat(mark).then_some(line_end).or_else(|| self.eat("\\b").then_some(not_word))
    }

    fn cased(&self, bytes: Bytes) -> Bytes {
        let twin = |byte: u8| byte.is_ascii_alphabetic() && bytes.has(byte ^ 0x20);
        if self.ignore_case { bytes.with(Bytes::matching(twin)) } else { bytes }
    }

    fn literal(&mut self, bytes: &[u8], secret: bool) -> Part {
        bytes.iter().fold(EMPTY, |whole, &byte| {
            let next = self.state(Bytes::of(&[byte]), secret);
            self.join(whole, next)
        })
    }

    fn state(&mut self, bytes: Bytes, is_secret: bool) -> Part {
        let index = self.automaton.states.len();
        self.automaton.states.push(State { bytes, is_secret, holds: true, followers: Vec::new(), completes: None });
        Part { first: vec![index], last: vec![index], may_be_empty: false }
    }

    fn join(&mut self, mut left: Part, mut right: Part) -> Part {
        self.link(&left.last, &right.first);
        left.first.extend(right.first.iter().filter(|_| left.may_be_empty));
        right.last.extend(left.last.iter().filter(|_| right.may_be_empty));
        Part { first: left.first, last: right.last, may_be_empty: left.may_be_empty && right.may_be_empty }
    }

    fn link(&mut self, from: &[usize], to: &[usize]) {
        for &state in from {
            let followers = &mut self.automaton.states[state].followers;
            followers.extend(to);
            followers.sort_unstable();
            followers.dedup();
        }
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Parsed<char> {
        let next = self.rest.chars().next().ok_or("it ends inside a [...] or after a backslash")?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }
}

/// A set of bytes.
#[derive(Clone, Copy)]
pub struct Bytes([u64; 4]);

impl Bytes {
    pub const NONE: Self = Self([0; 4]);
    pub const ALL: Self = Self([!0; 4]);

    pub fn of(bytes: &[u8]) -> Self {
        let mut set = Self::NONE;
        bytes.iter().for_each(|byte| set.0[usize::from(byte / 64)] |= 1 << (byte % 64));
        set
    }

    pub fn has(&self, byte: u8) -> bool {
        self.0[usize::from(byte / 64)] >> (byte % 64) & 1 == 1
    }

    pub fn with(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] | other.0[at]))
    }

    fn inverse(self) -> Self {
        Self(self.0.map(|bits| !bits))
    }

    fn matching(wanted: impl Fn(u8) -> bool) -> Self {
        (0..0x80).filter(|&byte| wanted(byte)).fold(Self::NONE, |set, byte| set.with(Self::of(&[byte])))
    }

    fn class(letter: char) -> Self {
        Self::matching(|byte| match letter {
            'd' => byte.is_ascii_digit(),
            'w' => byte.is_ascii_alphanumeric() || byte == b'_',
            _ => byte.is_ascii_whitespace(),
        })
    }
}
