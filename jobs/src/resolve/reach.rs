//! The words of a program that can bear on some of its kernels.
//!
//! It errs towards more: only a plain function, macro or constant that they never name is left out.

use std::collections::{HashMap, HashSet};

use super::macros::{is_word, lines};
use crate::job::Program;

/// A definition or a directive at the top level.
#[derive(Default)]
struct Item {
    /// With those of the conditions around it.
    words: Vec<String>,
    /// Its text outside all brackets, with each opening one.
    head: String,
}

impl Item {
    /// The macro that it defines, if a use of that could be a whole definition or another such macro.
    fn maker(&self) -> Option<&str> {
        let definition = self.head.strip_prefix("#define")?.trim();
        words(definition).next().filter(|_| definition.ends_with(['}', ';', ')']))
    }

    /// What it defines, if nothing else can reach it.
    fn names(&self) -> Vec<&str> {
        let words = || words(&self.head);
        if let Some(definition) = self.head.strip_prefix("#define") {
            return self::words(definition).take(1).collect();
        }
        let is_open = |word: &str| {
            ["operator", "struct", "class", "union", "enum", "namespace", "using"].contains(&word)
        };
        let head = self
            .head
            .rsplit_once('>')
            .filter(|_| self.head.contains("template"))
            .map_or(&*self.head, |(_, rest)| rest);
        let before = |mark| {
            head.split(mark)
                .take(head.matches(mark).count())
                .filter_map(|it| self::words(it).last())
                .collect()
        };
        match head.split_once('=') {
            _ if self.head.starts_with('#') || words().any(is_open) || head.contains("::") => {
                Vec::new()
            }
            Some(_) if !head.contains([',', '[']) => before('='),
            None if head.contains('{') => before('('),
            _ => Vec::new(),
        }
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_word(c)).filter(|word| !word.is_empty())
}

/// `None` if the brackets don't add up, as when branches of an `#if` each open one.
fn items(text: &str) -> Option<Vec<Item>> {
    let (mut items, mut item, mut depth, mut conditions) =
        (Vec::new(), Item::default(), 0_usize, Vec::<String>::new());
    for line in lines(text) {
        let (directive, rest) = line.directive();
        let own = Vec::from_iter(words(&conditions.join(" ")).chain(words(rest)).map(String::from));
        match directive {
            "if" | "ifdef" | "ifndef" => conditions.push(rest.into()),
            "elif" | "elifdef" | "elifndef" => conditions.last_mut()?.push_str(rest),
            "endif" => drop(conditions.pop()),
            "else" | "" => {}
            "pragma" if depth > 0 => {}
            _ => items.push(Item { words: own.clone(), head: format!("#{directive}{rest}") }),
        }
        if !directive.is_empty() {
            item.words.extend(own.into_iter().filter(|_| depth > 0));
            continue;
        }
        item.words.extend(own.clone());
        for c in rest.chars().chain([' ']) {
            item.head.extend((depth == 0).then_some(c));
            depth = (depth + usize::from("({[".contains(c)))
                .checked_sub(usize::from(")}]".contains(c)))?;
            if depth == 0 && "};".contains(c) {
                items.push(std::mem::replace(
                    &mut item,
                    Item { words: own.clone(), head: String::new() },
                ));
            }
        }

        if item.head.trim().is_empty() {
            item.words.clear();
        }
    }
    items.push(item);
    (depth == 0).then_some(items)
}

pub(super) fn words_behind(program: &Program, kernels: &[&str]) -> HashSet<String> {
    let files = || {
        program
            .sources
            .iter()
            .chain(&program.headers)
            .map(|file| &*file.text)
            .chain(program.options.iter().map(String::as_str))
    };
    let all = || files().flat_map(words).map(String::from).collect();
    let Some(items) = files().map(items).collect::<Option<Vec<_>>>() else { return all() };
    let makers = HashSet::<_>::from_iter(items.iter().flatten().filter_map(Item::maker));
    let (mut by_name, mut waiting) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for item in items.iter().flatten() {
        let names = item.names();
        // These stand before the names of many functions.
        let is_attribute = |name: &&str| name.starts_with("__") && name.ends_with("__");
        let names = Vec::from_iter(names.into_iter().filter(|name| !is_attribute(name)));
        // A macro may define anything, and with no `;` its use runs into the next item.
        let uses_macro =
            !item.head.starts_with('#') && words(&item.head).any(|it| makers.contains(it));
        waiting.extend((names.is_empty() || uses_macro).then_some(item));
        names.into_iter().for_each(|name| by_name.entry(name).or_default().push(item));
    }
    let is_found = |kernel: &&str| {
        kernel.split('<').next().is_some_and(|name| by_name.contains_key(name.trim()))
    };
    if !kernels.iter().all(is_found) || files().any(|text| text.contains("##")) {
        return all();
    }
    let mut reached = HashSet::new();
    let mut next = Vec::from_iter(kernels.iter().flat_map(|kernel| words(kernel)));
    while let Some(word) = next.pop() {
        if reached.insert(word.to_owned()) {
            waiting.extend(by_name.remove(word).unwrap_or_default());
        }
        next.extend(waiting.drain(..).flat_map(|item| &item.words).map(String::as_str));
    }
    reached
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Source;

    fn reached(text: &str) -> Vec<&'static str> {
        let sources = vec![Source { name: "k.cu".into(), text: text.into(), first_line: 1 }];
        let words = words_behind(&Program { sources, ..Program::default() }, &["plain"]);
        ["A", "B", "C"].into_iter().filter(|name| words.contains(*name)).collect()
    }

    #[test]
    fn a_macro_counts_if_the_kernel_can_come_to_read_it() {
        let fast = "#ifndef A\n#define A 4\n#endif\nconstexpr int W = A / 2;\n\
            __global__ void __launch_bounds__(A) fast(int *y) {\n#pragma unroll A\n#if A > 1\n*y = W;\n#endif\n}\n";
        for (rest, names) in [
            ("void plain(int *y) { *y = B; }", &["B"][..]),
            ("void plain(int *y) { *y = W; }", &["A"]),
            ("#define D (C + 1)\nint f() { return D; }\nvoid plain() { f(); }", &["C"]),
            (
                "#if B\nint f() { return 1; }\n#else\nint f() { return 2; }\n#endif\nvoid plain() { f(); }",
                &["B"],
            ),
            ("typedef C real;\nstruct S { int a[B]; };\nvoid plain() {}", &["B", "C"]),
            ("void plain() {\n#if B\nif (1) {\n#else\nif (0) {\n#endif\n}}", &["A", "B"]),
            ("MAKE(plain)", &["A"]),
            (
                "#define MAKE(f) int f() { return B; }\nMAKE(g)\nvoid other() {}\nvoid plain() { g(); }",
                &["B"],
            ),
        ] {
            assert_eq!(reached(&format!("{fast}{rest}")), names, "{rest}");
        }
    }
}
