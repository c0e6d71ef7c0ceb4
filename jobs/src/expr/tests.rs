use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;

use super::placement::{Facts, JobFacts, Now, Predicate, Reads, Score};
use super::*;
use crate::device::{Backend, Device, Node};
use crate::testing::for_all;

/// `n` is 7, and of a type that the compiler doesn't know.
struct Seven;

impl Scope for Seven {
    type Slot = ();

    fn look_up(&self, name: &str, field: Option<&str>) -> Option<Binding<()>> {
        (name == "n" && field.is_none()).then_some(Binding::Slot((), Type::Any))
    }

    fn names(&self) -> Vec<String> {
        vec!["n".into()]
    }
}

impl Env<()> for Seven {
    fn get(&self, (): ()) -> Value {
        Value::Int(7)
    }
}

fn eval(text: &str) -> Result<String, String> {
    Ok(Expr::compile(text, &Seven)?.eval(&mut Seven)?.to_string())
}

#[test]
fn values() {
    for (text, want) in [
        ("n / 2", "3"),
        ("-n / 2", "-3"),
        ("-n % 2", "-1"),
        ("n / 2.0", "3.5"),
        ("n * 0.5 + 1", "4.5"),
        ("10 - n - 1", "2"),
        ("2 + n * 3 % 4", "3"),
        ("n == 7.0 && n < 7.5 && n >= 7u", "true"),
        ("[ceil_div(n, 2), ceil_div(8, 2), ceil_div(-n, 2), ceil_div(0, n)]", "[4,4,-3,0]"),
        ("[round_up(n, 4), round_up(8, 4), ceil_div(n, 2.0)]", "[8,8,4]"),
        ("[min(n, 2.5), max(1, n, 3), max([n, 9])]", "[2.5,7,9]"),
        ("[pow(2, n), pow(2, -1), pow(4.0, 0.5), sqrt(16), log2(1024)]", "[128,0.5,2.0,4.0,10.0]"),
        ("[int(-2.7), floor(-2.2), ceil(2.2), round(2.5), abs(-n)]", "[-2,-3,3,3,7]"),
        ("[int(true), int('12'), uint(n), double(n), double('1e3')]", "[1,12,7,7.0,1000.0]"),
        ("string(n) + 'x'", "7x"),
        ("2 * GiB + MiB + KiB", "2148533248"),
        ("18446744073709551615u - n", "18446744073709551608"),
        ("-9223372036854775808 + n", "-9223372036854775801"),
        ("0xff + 1e2", "355.0"),
        ("n > 0 ? 1 : 1 / 0", "1"),
        ("1 / (n - 7) > 0 || n == 7", "true"),
        ("n != 7 && 1 / (n - 7) > 0", "false"),
        ("[1, 2, n][-1] + size([1]) + 'äb'.size()", "10"),
        ("{'f32': 4, 'f64': 8}['f64'] + {7: 1}[n]", "9"),
        ("n in [1, 7.0] && !('a' in {'b': 1})", "true"),
        ("[1, n].exists(x, x > 5) && [1, n].all(x, x > 0)", "true"),
        ("[1, 2, n].filter(x, x > 1)", "[2,7]"),
        ("[1, 2].map(n, n * 2)", "[2,4]"),
        ("[1, 2, n].exists_one(x, x == n)", "true"),
        ("'A100'.matches('^A[0-9]+$') && 'A100'.lowerAscii().startsWith('a1')", "true"),
    ] {
        assert_eq!(eval(text).as_deref(), Ok(want), "{text}");
    }
}

#[test]
fn errors() {
    for (text, want) in [
        ("", "empty"),
        ("n +", "not a valid expression"),
        ("n > 1 and n < 9", "write `&&` for `and`"),
        ("2 ** n", "pow(a, b)"),
        ("n // 2", "would start a comment"),
        ("size('a') // 2", "would start a comment"),
        ("size('s3://a') / 0", "division by zero"),
        ("n // why\n / 0", "division by zero"),
        ("m * 2", "unknown name `m`"),
        ("ceildiv(n, 2)", "did you mean `ceil_div`?"),
        ("ceil_div(n)", "`ceil_div` does not apply to"),
        ("1 / (n - 7)", "division by zero"),
        ("n % 0", "division by zero"),
        ("ceil_div(n, 0)", "division by zero"),
        ("pow(2, 64)", "does not fit"),
        ("pow(n, 4000000000)", "does not fit"),
        ("18446744073709551615u * 18446744073709551615u", "does not fit"),
        ("int(1e30)", "does not fit"),
        ("int(sqrt(-1))", "not a finite number"),
        ("uint(-n)", "negative"),
        ("'a' + 1", "`+` does not apply to text and a number"),
        ("n + 'a'", "`+` does not apply to a number and text"),
        ("1 && true", "needs a boolean"),
        ("n && true", "expected a boolean"),
        ("[1, 2][n]", "[1,2] has nothing at [7]"),
        ("[[1]].all(a, a.all(b, b > 0))", "do not nest"),
        ("[1].map(a, a).map(a, a)", "do not nest"),
        ("'a'.matches('(')", "bad pattern"),
        ("n.at(0)", "only a job's steps"),
    ] {
        let error = eval(text).expect_err(text);
        assert!(error.contains(want), "{text}: {error}");
    }
}

#[test]
fn constant_parts_are_computed_once() {
    let folded = Expr::compile("ceil_div(1000, 256) * KiB", &Seven).unwrap();
    assert_eq!(folded.constant(), Some(&Value::Int(4096)));
}

#[test]
fn long_and_deep_expressions_are_refused_on_an_ordinary_stack() {
    for piece in [
        "(",
        "[",
        "{",
        "-",
        "!",
        "-!",
        "n+",
        "n?n:",
        "n[",
        "f(",
        "n.",
        "n.f().",
        "n||(",
        "[n].map(n,",
    ] {
        let text = piece.repeat((MAX_EXPRESSION_BYTES - 2) / piece.len()) + "m";
        assert!(eval(&text).is_err(), "{piece}");
    }
    assert!(eval(&"1".repeat(MAX_EXPRESSION_BYTES + 1)).unwrap_err().contains("limited to"));
}

#[test]
fn no_text_panics() {
    let tokens = "n 0 1 -1 2.5 1e999 9223372036854775807 1u 'é' \"\\u12\" ' \" b' r' \\ ` é true \
                  null + - * / % ( ) [ ] { } , . ? : ! == < && || in x has( .map(x, .exists( \
                  .size() .matches( pow( min( int( round_up( .at( // .?";
    let token = proptest::sample::select(tokens.split(' ').collect::<Vec<_>>());
    let soup = proptest::collection::vec(token, 0..10).prop_map(|tokens| tokens.concat());
    for_all(prop_oneof![4 => soup, 1 => ".{0,12}"], |text| drop(eval(&text)));
}

#[test]
fn integer_arithmetic_is_exact_or_an_error() {
    for_all((any::<i64>(), any::<i32>()), |(a, b)| {
        let product = i128::from(a) * i128::from(b);
        let fits = i64::try_from(product).is_ok() || u64::try_from(product).is_ok();
        assert_eq!(eval(&format!("({a}) * ({b})")).ok(), fits.then(|| product.to_string()));
        if b > 0 {
            let rounded: i128 = eval(&format!("ceil_div({a}, {b})")).unwrap().parse().unwrap();
            assert!((0..b.into()).contains(&(rounded * i128::from(b) - i128::from(a))));
        }
    });
}

fn with_facts<T>(read: impl FnOnce(&Facts) -> T) -> T {
    let device = Device {
        name: "A100".into(),
        memory: Some(40 << 30),
        compute_capability: Some(8.0),
        extensions: vec!["cl_khr_fp64".into()],
        backends: vec![Backend::Cuda],
        ..Device::default()
    };
    let node = Node { labels: [("room".into(), "lab".into())].into(), ..Node::default() };
    let (labels, timeout) = (&BTreeMap::new(), Duration::from_secs(90));
    let job = JobFacts {
        request: Default::default(),
        name: "j",
        user: "u",
        queue: "q",
        priority: 2,
        labels,
        memory: 9,
        timeout,
    };
    let now = Now { hour: 9, weekday: 5 };
    read(&Facts { device: &device, backend: Backend::Cuda, node: &node, job, now })
}

#[test]
fn placement_reads_facts_and_unknown_ones_as_nothing() {
    for text in [
        "device.memory >= 40 * GiB && device.compute_capability >= 8 && device.kind == 'gpu'",
        "!device.display && device.gflops == 0 && device.pci == ''",
        "node.labels.room == 'lab' && node.labels['rack'] == '' && job.labels.team == ''",
        "has(node.labels.room) && !has(node.labels.rack) && 'room' in node.labels",
        "'cl_khr_fp64' in device.extensions && device.backends.exists(b, b == backend)",
        "now.weekday in ['sat', 'sun'] && now.hour == 9 && job.timeout == 90",
    ] {
        let predicate = Predicate::compile(text).unwrap();
        assert_eq!(with_facts(|facts| predicate.test(facts)), Ok(true), "{text}");
    }
    for (text, want) in [("device.memory / GiB", 40.0), ("backend == 'cuda'", 1.0)] {
        assert_eq!(with_facts(|facts| Score::compile(text).unwrap().eval(facts)), Ok(want));
    }
}

#[test]
fn placement_mistakes_show_when_compiled() {
    for (text, want) in [
        ("device.dispaly", "did you mean `device.display`?"),
        ("device == 1", "needs a field"),
        ("device.memory", "gives a number, but must give a boolean"),
        ("device.memory > '8GB'", "does not apply to a number and text"),
        ("node.labels.gpus == 2", "text never equals a number"),
        ("backend == 'CUDA'", "'CUDA' is not one of 'cuda', 'opencl', 'command'"),
        ("device.vendor != 'NVIDIA'", "in lower case: 'nvidia'"),
        ("device.pci in ['0000:4B:00.0']", "in lower case: '0000:4b:00.0'"),
        ("now.weekday in ['mon', 'tuesday']", "'tuesday' is not one of"),
        ("device.name.first == 'a'", "text has no field `first`"),
    ] {
        let error = Predicate::compile(text).expect_err(text);
        assert!(error.contains(want), "{text}: {error}");
    }
}

#[test]
fn placement_knows_what_it_reads() {
    let reads = |text| Predicate::compile(text).unwrap().reads();
    let nothing = Reads::default();
    assert_eq!(reads("device.fp64"), nothing);
    assert_eq!(reads("job.memory > 1"), Reads { job: true, job_memory: true, ..nothing });
    assert_eq!(reads("now.hour > 1"), Reads { now: true, ..nothing });
    assert_eq!(reads("device.foreign_load"), Reads { foreign_load: true, ..nothing });
    assert_eq!(reads("node.name == 'a'"), Reads { identity: true, ..nothing });
}
