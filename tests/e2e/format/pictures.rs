//! Photos as inputs, images and samplers, and outputs as pictures.

use std::io::Cursor;

use image::{DynamicImage, ImageBuffer, ImageFormat, Luma, Rgb, RgbImage};
use kernq_tests::{Site, Target};

use super::{fails, output, with_code};

const IDLE: &str =
    "opencl.code = 'kernel void idle() {}'\nsteps = [{ kernel = 'idle', global = [1] }]\n";

/// Red on the left and blue on the right, in blocks that JPEG keeps.
fn flag() -> DynamicImage {
    RgbImage::from_fn(32, 16, |x, _| Rgb(if x < 16 { [200, 0, 0] } else { [0, 0, 200] })).into()
}

fn encoded(picture: &DynamicImage, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    picture.write_to(&mut file, format).unwrap();
    file.into_inner()
}

#[test]
fn mixed_photos_go_through_one_job() {
    let site = Site::new();
    let formats = [ImageFormat::Bmp, ImageFormat::Jpeg, ImageFormat::Png, ImageFormat::WebP];
    for (name, format) in ["a.bmp", "b.JPG", "c-really-png.jpg", "d.webp"].into_iter().zip(formats)
    {
        site.write(&format!("photos/{name}"), encoded(&flag(), format));
    }
    site.write("photos/e.ppm", [&b"P6\n32 16\n255\n"[..], flag().as_bytes()].concat());
    site.write("photos/f.png", encoded(&flag().to_rgb16().into(), ImageFormat::Png));
    site.write("photos/g.pgm", b"P5\n1 1\n65535\n\x80\x00");
    let image = "image = { channels = 4, normalized = true }";
    site.run(
        Target::Cpu,
        &format!(
            "{IDLE}buffers.p = {{ files = 'photos/*', dtype = 'f32', {image}, output = true }}"
        ),
    )
    .ok();
    for task in 0..6 {
        let picture = site.npy(&format!("out/{task}/p.npy"));
        assert_eq!(picture.shape, [16, 32, 4]);
        let mut first = picture.values::<f32>().into_iter().zip([200.0 / 255.0, 0.0, 0.0, 1.0]);
        assert!(first.all(|(got, want)| (got - want).abs() < 0.02), "task {task}");
    }
    let grey = 32768.0 / 65535.0;
    assert_eq!(output::<f32>(&site, "6/p"), [grey, grey, grey, 1.0]);
}

#[test]
fn a_jpeg_is_turned_upright_and_a_cut_one_is_refused() {
    let (site, jpeg) = (Site::new(), encoded(&flag(), ImageFormat::Jpeg));
    let turn_right =
        b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    site.write("p.jpg", [&jpeg[..2], turn_right, &jpeg[2..]].concat());
    let job = format!("{IDLE}buffers.p = {{ file = 'p.jpg', output = true }}");
    site.run(Target::Cpu, &job).ok();
    let picture = site.npy("out/p.npy");
    assert_eq!(picture.shape, [32, 16, 3]);
    assert!(picture.data[0] > 190 && picture.data[32 * 16 * 3 - 1] > 190, "red is on top");

    site.write("p.jpg", &jpeg[..jpeg.len() - 20]);
    site.run(Target::Cpu, &job).exits(2).says("ends too soon");
}

fn a_sampler_is_an_argument(target: Target) {
    let site = Site::new();
    let job = r#"
        opencl.code = """kernel void k(read_only image2d_t p, sampler_t s, global float2 *y) {
            *y = read_imagef(p, s, (float2)(1.0f, 0.5f)).xy; }"""
        buffers.p = { dtype = "u8", data = [[[0, 255, 0, 0], [255, 255, 0, 0]]], image = { channels = 4, normalized = true } }
        buffers.y = { dtype = "f32", shape = [2], output = true }
        steps = [{ kernel = "k", global = [1], args = ["p", { sampler = { SAMPLER } }, "y"] }]"#;
    for (sampler, want) in [
        ("filter = 'linear'", [0.5, 1.0]),
        ("filter = 'nearest'", [1.0, 1.0]),
        ("address = 'wrap', normalized = true", [0.0, 1.0]),
        ("address = 'border', normalized = true", [0.0, 0.0]),
    ] {
        site.run(target, &job.replace("SAMPLER", sampler)).ok();
        let got = output::<f32>(&site, "y");
        assert!(
            got.iter().zip(want).all(|(got, want)| (got - want).abs() < 0.01),
            "{sampler}: {got:?}"
        );
    }
    let job = job.replace("SAMPLER", "");
    // PoCL has no images of two channels.
    if target != Target::Cpu {
        site.run(target, &job.replace(", 0, 0]", "]").replace("channels = 4", "channels = 2")).ok();
        assert_eq!(output::<f32>(&site, "y"), [1.0, 1.0]);
    }
    fails(
        site.run(target, &job.replace(", normalized = true", "")),
        "argument",
        &["normalized = true"],
    );
    fails(site.run(target, &job.replace("channels = 4, ", "")), "argument", &["channels"]);
}

#[test]
fn a_sampler_is_an_argument_on_the_cpu() {
    a_sampler_is_an_argument(Target::Cpu);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nvidia_sampler_is_an_argument() {
    a_sampler_is_an_argument(Target::NvidiaOpencl);
}

#[test]
fn any_picture_is_saved_and_other_outputs_say_why_not() {
    let site = Site::new();
    let job = "steps = [{ set = 'row', value = 1 }]\n[buffers]
        unit = { dtype = 'bf16', data = [[0.0, 0.5, 1.0]], output = true }
        wide = { dtype = 'i32', data = [[-1000, 0, 1000]], output = true }
        deep = { dtype = 'u16', data = [[1, 65535]], output = true }
        veil = { dtype = 'u8', data = [[[7, 9]]], output = true }
        row = { dtype = 'u8', shape = [3], output = true }";
    site.write("job.toml", with_code(job, "KERNEL idle() {}"));
    let run =
        site.kernq(&["run", "job.toml", "--png", "--require", Target::Cpu.requirement()]).ok();
    run.says("`row` is not saved as a picture: its shape is [3]")
        .says("`wide` shows its least value");
    let open = |name: &str| image::open(site.path(format!("out/{name}.png"))).unwrap();
    assert_eq!(open("unit").as_bytes(), [0, 128, 255]);
    assert_eq!(open("wide").as_bytes(), [0, 128, 255]);
    assert_eq!(open("veil").as_bytes(), [7, 9]);
    assert_eq!(
        open("deep").to_luma16(),
        ImageBuffer::<Luma<u16>, _>::from_raw(2, 1, vec![1, 65535]).unwrap()
    );
}
