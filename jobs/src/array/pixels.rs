//! Brings pictures of any kind to the channels and the depth that an `image` asks for.

use super::scalar::{Scalar, whole_range};
use super::stream::{Pieces, Stream};
use super::{Result, invalid};
use crate::dtype::{DType, Layout};

/// ITU-R BT.601, which Pillow and OpenCV use too.
const LUMA: [f64; 3] = [0.299, 0.587, 0.114];

/// The value of white, and of an opaque alpha.
fn white(dtype: DType) -> f64 {
    whole_range(dtype).map_or(1.0, |range| *range.end() as f64)
}

impl Stream<'_> {
    /// A picture may gain or lose any channel. Any other array can only gain an alpha channel.
    pub fn with_channels(self, wanted: u64, is_picture: bool) -> Self {
        let (mut shape, dtype) = (self.layout.shape.clone(), self.layout.dtype);
        let given = match shape[..] {
            [_, _] if is_picture => 1,
            [_, _, .., last @ 1..=4] if is_picture || (last, wanted) == (3, 4) => {
                shape.pop().unwrap_or(last)
            }
            _ => wanted,
        };
        if given == wanted {
            return self;
        }
        shape.extend((wanted > 1).then_some(wanted));
        self.map_pixels(Layout::new(dtype, shape), given as usize, move |pixel, out| {
            let (colour, alpha) = pixel.split_at(if given < 3 { 1 } else { 3 });
            let alpha = alpha.first().copied().unwrap_or(white(dtype));
            let rgb = [0, 1, 2].map(|channel| colour[channel % colour.len()]);
            let grey = if given < 3 {
                rgb[0]
            } else {
                rgb.iter().zip(LUMA).map(|(c, weight)| c * weight).sum()
            };
            match wanted {
                4 => out.extend(rgb.into_iter().chain([alpha])),
                _ => out.extend(&[grey, alpha][..wanted as usize]),
            }
        })
    }

    /// Converts so that white stays white.
    pub fn rescale(self, to: DType) -> Self {
        let (layout, factor) =
            (Layout::new(to, self.layout.shape.clone()), white(to) / white(self.layout.dtype));
        if to == self.layout.dtype {
            return self;
        }
        self.map_pixels(layout, 1, move |pixel, out| out.push(pixel[0] * factor))
    }

    fn map_pixels(
        self,
        layout: Layout,
        channels: usize,
        map: impl Fn(&[f64], &mut Vec<f64>) + 'static,
    ) -> Self {
        let (from, to) = (self.layout.dtype, layout.dtype);
        let encode = move |value: f64| -> Result<_> {
            let value = Scalar::Float(if to.is_real() { value } else { value.round() });
            value.encode(to).map_err(|unfit| invalid(unfit.to_string()))
        };
        Self::new(layout, move |sink| {
            let (mut out, mut pixel, mut mapped) = (Pieces::new(sink), Vec::new(), Vec::new());
            (self.pour)(&mut |piece| {
                for element in piece.chunks_exact(from.size()) {
                    pixel.push(Scalar::decode(from, element).parts().0);
                    if pixel.len() == channels {
                        map(&pixel, &mut mapped);
                        pixel.clear();
                        mapped.drain(..).try_for_each(|value| out.push(&encode(value)?))?;
                    }
                }
                Ok(())
            })?;
            out.finish()
        })
    }
}
