//! Each example, as it is shipped, against an answer computed here by other means.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufReader, Read};

use kernq_tests::{Cluster, Npy, Site, Target, on_every_target};

on_every_target!(saxpy, heat, bfs, reduce, mandelbrot, denoise, option_price, matmul, sharpen);

fn run_example(name: &str, target: Target, args: &[&str]) -> (Site, Vec<serde_json::Value>) {
    let site = Site::new();
    site.copy_example(name);
    let run = ["run", "job.toml", "--json", "--require", target.requirement()];
    let tasks = site.kernq(&[&run, args].concat()).ok().items();
    (site, tasks)
}

fn saxpy(target: Target) {
    let (site, _) = run_example("saxpy", target, &[]);
    let want: Vec<_> = site.npy("x.npy").values::<f32>().iter().map(|x| 2.0 * x + 1.0).collect();
    assert_eq!(site.npy("out/y.npy").values::<f32>(), want);
}

fn heat(target: Target) {
    assert_heat_has_spread(&run_example("heat", target, &[]).0);
}

pub fn assert_heat_has_spread(site: &Site) {
    let result = site.npy("out/grid.npy");
    let (height, width) = (result.shape[0] as usize, result.shape[1] as usize);
    // The plate is saved column by column, after a header of 128 bytes.
    let plate: Vec<f32> =
        bytemuck::pod_collect_to_vec(&std::fs::read(site.path("plate.npy")).unwrap()[128..]);
    let cells = || (0..height).flat_map(|y| (0..width).map(move |x| (y, x)));
    let mut grid: Vec<f64> = cells().map(|(y, x)| plate[x * height + y].into()).collect();
    for _ in 0..101 {
        let at = |y: usize, x: usize| grid[y.min(height - 1) * width + x.min(width - 1)];
        let around = |y: usize, x: usize| {
            at(y.max(1) - 1, x) + at(y + 1, x) + at(y, x.max(1) - 1) + at(y, x + 1)
        };
        grid = cells().map(|(y, x)| at(y, x) + 0.2 * (around(y, x) - 4.0 * at(y, x))).collect();
    }
    for (got, want) in result.values::<f32>().into_iter().zip(grid) {
        assert!((f64::from(got) - want).abs() <= 1e-4 * want.abs(), "{got} and {want}");
    }
}

fn bfs(target: Target) {
    let (site, _) = run_example("bfs", target, &[]);
    let mut graph = zip::ZipArchive::new(File::open(site.path("graph.npz")).unwrap()).unwrap();
    let [first, edges] = ["indptr.npy", "indices.npy"].map(|name| {
        let mut bytes = Vec::new();
        graph.by_name(name).unwrap().read_to_end(&mut bytes).unwrap();
        Npy::parse(&bytes).values::<u32>()
    });
    let mut depth = vec![-1; first.len() - 1];
    let mut waiting = VecDeque::from([(0, 0)]);
    while let Some((vertex, level)) = waiting.pop_front() {
        if depth[vertex] < 0 {
            depth[vertex] = level;
            let next = &edges[first[vertex] as usize..first[vertex + 1] as usize];
            waiting.extend(next.iter().map(|next| (*next as usize, level + 1)));
        }
    }
    assert_eq!(site.npy("out/depth.npy").values::<i32>(), depth);
}

fn reduce(target: Target) {
    let (site, tasks) = run_example("reduce", target, &[]);
    let sum: i64 = site.npy("values.npy").values::<i64>().iter().sum();
    assert_eq!((tasks.len(), tasks[0]["state"].as_str()), (9, Some("skipped")));
    for task in 1..9 {
        assert_eq!(site.npy(&format!("out/{task}/total.npy")).values::<i64>(), [sum]);
    }
}

/// The black pixels are the set itself. Its area is about 1.5066, and its cardioid has a formula.
fn mandelbrot(target: Target) {
    let view =
        ["width=300", "height=250", "x=-0.75", "y=0.0", "span=3.0"].map(|set| ["--set", set]);
    let (site, _) = run_example("mandelbrot", target, view.as_flattened());
    let picture = site.npy("out/picture.npy");
    assert_eq!((&*picture.descr, &picture.shape[..]), ("|u1", &[250, 300, 3][..]));
    let mut area = 0.0;
    for (n, pixel) in (0..).zip(picture.data.chunks(3)) {
        let (x, y) = (f64::from(n % 300 - 225) / 100.0, f64::from(125 - n / 300) / 100.0);
        let black = pixel == [0, 0, 0];
        let radius = (x - 0.25).hypot(y);
        assert!(
            black || x > radius - 2.0 * radius * radius + 0.15 || radius < 0.1,
            "({x}, {y}) is inside"
        );
        assert!(!black || x.hypot(y) < 2.0, "({x}, {y}) is outside");
        area += if black { 1e-4 } else { 0.0 };
    }
    // A pixel on the boundary is not wholly black.
    assert!((1.42..1.51).contains(&area), "{area}");
}

fn denoise(target: Target) {
    let (site, tasks) = run_example("denoise", target, &["--set", "RADIUS=2"]);
    assert_eq!(tasks.len(), 3);
    for task in tasks {
        let file = File::open(site.path(task["params"]["picture"].as_str().unwrap())).unwrap();
        let mut reader = png::Decoder::new(BufReader::new(file)).read_info().unwrap();
        let mut noisy = vec![0; reader.output_buffer_size().unwrap()];
        let frame = reader.next_frame(&mut noisy).unwrap();
        let (width, height) = (frame.width as i32, frame.height as i32);
        let median = |n: i32| {
            let mut window: [u8; 25] = std::array::from_fn(|i| {
                let y = (n / width + i as i32 / 5 - 2).clamp(0, height - 1);
                let x = (n % width + i as i32 % 5 - 2).clamp(0, width - 1);
                noisy[(y * width + x) as usize]
            });
            window.sort_unstable();
            window[12]
        };
        let want: Vec<_> = (0..width * height).map(median).collect();
        assert_eq!(site.npy(&format!("out/{}/clean.npy", task["index"])).data, want);
    }
}

fn option_price(target: Target) {
    let cluster = Cluster::with_agent(&[]);
    cluster.copy_example("option-price");
    let require = ["--require", target.requirement()];
    let from = format!("estimates={}", cluster.submit_file("job.toml", &require));
    cluster.kernq(&[&["run", "gather.toml", "--from", &from][..], &require].concat()).ok();
    let [price, error] =
        ["price", "error"].map(|name| cluster.npy(&format!("out/{name}.npy")).values::<f32>()[0]);

    // The expected payoff, by integrating over the normal distribution.
    let (spot, strike, rate, volatility, years) = (100.0, 105.0, 0.03, 0.25, 2.0_f64);
    let weighted_payoff = |z: f64| {
        let growth = (rate - volatility * volatility / 2.0) * years + volatility * years.sqrt() * z;
        let density = (-z * z / 2.0).exp() / std::f64::consts::TAU.sqrt();
        (spot * growth.exp() - strike).max(0.0) * density
    };
    let integral: f64 =
        (-8000..8000).map(|step| weighted_payoff(f64::from(step) / 1e3) / 1e3).sum();
    let exact = (integral * (-rate * years).exp()) as f32;
    assert!((0.005..0.02).contains(&error), "{error}");
    assert!((price - exact).abs() < 4.0 * error, "{price} ± {error}, but {exact}");
}

/// Multiplying both sides by a vector checks every element at a fraction of the cost.
fn matmul(target: Target) {
    let site = Site::new();
    site.copy_example("matmul");
    let job = site.read("job.toml").replace("high = 1 }", "high = 1, output = true }");
    let job = job
        .replace("expect =", "output = true, expect =")
        .replace("budget = 300", "budget = 4")
        .replace("n = 1000", "n = 500");
    let tasks = site.run(target, &job).ok().items();
    let succeeded: Vec<_> = tasks.iter().filter(|task| task["state"] == "succeeded").collect();
    assert!(succeeded.len() >= 3, "{tasks:?}");
    for task in succeeded {
        let times = |name: &str, vector: &[f64]| -> Vec<f64> {
            let matrix = site.npy(&format!("out/{}/{name}.npy", task["index"])).values::<f32>();
            let dot = |row: &[f32]| row.iter().zip(vector).map(|(a, b)| f64::from(*a) * b).sum();
            matrix.chunks(500).map(dot).collect()
        };
        let vector: Vec<_> = (0..500).map(|i| 1.0 + f64::from(i) / 500.0).collect();
        for (got, want) in times("c", &vector).iter().zip(times("a", &times("b", &vector))) {
            assert!((got - want).abs() < 1e-2, "{got} and {want} in {task}");
        }
    }
}

fn sharpen(target: Target) {
    let (site, _) = run_example("sharpen", target, &["--png", "--name-by", "photo"]);
    for name in ["dusk.jpg", "ripples.png"] {
        let photo = image::open(site.path("photos").join(name)).unwrap().to_rgba32f();
        let sharp =
            image::open(site.path("out").join(name).with_extension("png")).unwrap().to_rgba32f();
        assert_eq!(sharp.dimensions(), photo.dimensions());
        for (x, y, pixel) in sharp.enumerate_pixels() {
            let at = |i: u32, channel| {
                let [x, y] = [(x + i % 3, photo.width()), (y + i / 3, photo.height())]
                    .map(|(at, side)| at.clamp(1, side) - 1);
                photo[(x, y)][channel]
            };
            for channel in 0..3 {
                let weights = (0..).zip([1.0, 2.0, 1.0, 2.0, 4.0, 2.0, 1.0, 2.0, 1.0]);
                let blurred: f32 = weights.map(|(i, weight)| weight / 16.0 * at(i, channel)).sum();
                let want = (2.5 * at(4, channel) - 1.5 * blurred).clamp(0.0, 1.0);
                assert!(
                    (pixel[channel] - want).abs() < 0.005,
                    "{name} at {x}, {y}: {pixel:?}, not {want}"
                );
            }
            assert_eq!(pixel[3], 1.0);
        }
    }
}

#[test]
#[ignore = "needs an NVIDIA H100 or H200"]
fn nvidia_tensor_cores() {
    let (site, tasks) = run_example(
        "tensor-cores",
        Target::Cuda,
        &["--set", "m=200", "--set", "n=72", "--set", "k=328"],
    );
    assert_eq!(tasks.len(), 2);
    for task in 0..2 {
        let [a, b, c] =
            ["a", "b", "c"].map(|name| site.npy(&format!("out/{task}/{name}.npy")).values::<f32>());
        let dot =
            |row: &[f32], column: &[f32]| row.iter().zip(column).map(|(a, b)| a * b).sum::<f32>();
        let want = a.chunks(328).flat_map(|row| b.chunks(328).map(move |column| dot(row, column)));
        assert_eq!(
            c.iter().zip(want).filter(|(got, want)| (*got - want).abs() < 1e-3).count(),
            200 * 72
        );
    }
}
