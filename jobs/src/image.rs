//! How a kernel sees a buffer that is an image.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::dtype::{DType, Layout};

/// An OpenCL image, or a CUDA texture or surface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Image {
    /// 1, 2 or 4. They are the last side of the shape.
    pub channels: Option<u8>,
    /// Integers are read and written as floats from 0 to 1.
    pub normalized: bool,
    /// Of a CUDA texture. OpenCL takes a sampler.
    pub filter: Filter,
    /// Of a CUDA texture.
    pub address: Address,
    /// A CUDA texture's coordinates run from 0 to 1.
    pub normalized_coordinates: bool,
}

/// How an OpenCL kernel reads an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sampler {
    pub filter: Filter,
    pub address: Address,
    /// Coordinates run from 0 to 1.
    pub normalized: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    #[default]
    #[serde(alias = "point")]
    Nearest,
    Linear,
}

/// What lies outside an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Address {
    /// The nearest pixel of the edge.
    #[default]
    #[serde(alias = "clamp_to_edge")]
    Clamp,
    /// Zeros.
    Border,
    #[serde(alias = "repeat")]
    Wrap,
    #[serde(alias = "mirrored_repeat")]
    Mirror,
}

impl Sampler {
    /// Drivers would clamp in silence.
    pub(crate) fn fault(self) -> Option<&'static str> {
        let repeats = matches!(self.address, Address::Wrap | Address::Mirror);
        (repeats && !self.normalized)
            .then_some("`wrap` and `mirror` work only with normalized coordinates")
    }
}

impl Image {
    pub fn sampler(self) -> Sampler {
        Sampler {
            filter: self.filter,
            address: self.address,
            normalized: self.normalized_coordinates,
        }
    }

    pub fn channel_count(self) -> u64 {
        self.channels.unwrap_or(1).into()
    }

    /// The shape less its channels. A single channel needs no side.
    pub fn sides(self, layout: &Layout) -> &[u64] {
        match (self.channels, &layout.shape[..]) {
            (Some(2..), [sides @ .., _]) => sides,
            (Some(1), [sides @ .., 1]) if sides.len() > 1 => sides,
            (_, sides) => sides,
        }
    }

    /// Width, height and depth, with 1 for those that it lacks.
    pub fn extent(self, layout: &Layout) -> [usize; 3] {
        let mut sides = self.sides(layout).iter().rev();
        [(); 3].map(|()| sides.next().map_or(1, |side| *side as usize))
    }

    pub fn gives_floats(self, dtype: DType) -> bool {
        self.normalized || dtype.is_real()
    }

    /// Why an array of this layout can't be such an image.
    pub(crate) fn fault(self, layout: &Layout) -> Option<String> {
        let channels = self.channel_count();
        if channels > 1 && layout.shape.last() != Some(&channels) {
            Some(format!(
                "the last side of an image is its {channels} channels, but this is {layout}"
            ))
        } else if !(1..=3).contains(&self.sides(layout).len()) {
            Some(format!(
                "an image has 1, 2 or 3 dimensions besides its `channels`, but this is {layout}"
            ))
        } else if self.normalized && !layout.dtype.is_real() && layout.dtype.size() > 2 {
            Some(format!("`normalized` takes integers of 8 or 16 bits, but this is {layout}"))
        } else if self.filter == Filter::Linear && !self.gives_floats(layout.dtype) {
            Some(
                "a `linear` filter gives floats; add `normalized = true`, or a `dtype` of floats"
                    .into(),
            )
        } else {
            None
        }
    }
}
