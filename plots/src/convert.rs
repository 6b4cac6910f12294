//! Turns a figure's SVG into PDF or PNG, with a font that is built in.

use std::str::FromStr;

use krilla::geom::Size;
use krilla::metadata::Metadata;
use krilla::page::PageSettings;
use krilla::{Document, SerializeSettings};
use krilla_svg::{SurfaceExt, SvgSettings};
use resvg::tiny_skia::{Pixmap, Transform};
use resvg::usvg::{self, Tree};

use crate::paper::POINTS_PER_INCH;
use crate::text::plain;

/// Is near the end of every PDF, and near the start of every PNG.
pub(crate) const SIGNATURE: &str = "splinter-figure";

/// Of SVG's own pixels.
const SVG_DPI: f64 = 96.0;
const PNG_DPI: f64 = 300.0;
const PNG_MEGAPIXELS_MAX: f64 = 100.0;
const METRES_PER_INCH: f64 = 0.0254;

/// A kind of picture that can be written beside the SVG.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Is written in any case.
    Svg,
    /// One page of the figure's size, with its text embedded.
    Pdf,
    /// At 300 pixels an inch.
    Png,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "svg" => Ok(Self::Svg),
            "pdf" => Ok(Self::Pdf),
            "png" => Ok(Self::Png),
            _ => Err("the formats are svg, pdf and png"),
        }
    }
}

type Converted = Result<Vec<u8>, Box<dyn std::error::Error>>;

/// The machine's own fonts are never used, so every machine gives the same picture.
fn parse(svg: &str) -> Result<Tree, usvg::Error> {
    let mut options = usvg::Options::default();
    let fonts = options.fontdb_mut();
    fonts.load_font_data(dejavu::sans_condensed::regular().into());
    fonts.load_font_data(dejavu::sans_condensed::bold().into());
    fonts.set_sans_serif_family("DejaVu Sans");
    Tree::from_str(svg, &options)
}

/// The picture's width and height, in units of which an inch has `dpi`.
fn size(tree: &Tree, dpi: f64) -> [f64; 2] {
    [tree.size().width(), tree.size().height()].map(|pixels| f64::from(pixels) * dpi / SVG_DPI)
}

pub(crate) fn pdf(svg: &str, title: &str) -> Converted {
    let tree = parse(svg)?;
    let [width, height] = size(&tree, POINTS_PER_INCH);
    let size = Size::from_wh(width as f32, height as f32).ok_or("it has no size")?;
    let settings = SerializeSettings { enable_tagging: false, ..SerializeSettings::default() };
    let mut document = Document::new_with(settings);
    document.set_metadata(Metadata::new().title(plain(title)).creator("splinter".into()));
    let mut page = document.start_page_with(PageSettings::new(size));
    let mut surface = page.surface();
    surface.draw_svg(&tree, size, SvgSettings::default()).ok_or("it could not be drawn")?;
    surface.finish();
    page.finish();
    Ok(signed(document.finish()?))
}

/// Adds the signature as a comment after the trailer, where it moves no object. The metadata would
/// not do, because a paper that includes the figure has a copy of that.
fn signed(mut pdf: Vec<u8>) -> Vec<u8> {
    let end = pdf.array_windows().rposition(|it| it == b"startxref").expect("every PDF ends so");
    pdf.splice(end..end, format!("%{SIGNATURE}\n").into_bytes());
    pdf
}

pub(crate) fn png(svg: &str) -> Converted {
    let tree = parse(svg)?;
    let [width, height] = size(&tree, PNG_DPI).map(f64::round);
    if width * height > PNG_MEGAPIXELS_MAX * 1e6 {
        return Err(format!("it would have more than {PNG_MEGAPIXELS_MAX} million pixels").into());
    }
    let mut pixmap = Pixmap::new(width as u32, height as u32).ok_or("it has no size")?;
    pixmap.data_mut().fill(u8::MAX);
    let scale = (PNG_DPI / SVG_DPI) as f32;
    resvg::render(&tree, Transform::from_scale(scale, scale), &mut pixmap.as_mut());

    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, pixmap.width(), pixmap.height());
    let density = (PNG_DPI / METRES_PER_INCH).round() as u32;
    let unit = png::Unit::Meter;
    encoder.set_pixel_dims(Some(png::PixelDimensions { xppu: density, yppu: density, unit }));
    encoder.set_color(png::ColorType::Rgba);
    encoder.set_filter(png::Filter::Up);
    encoder.add_text_chunk("Software".into(), SIGNATURE.into())?;
    let mut writer = encoder.write_header()?;
    writer.write_image_data(pixmap.data())?;
    writer.finish()?;
    Ok(bytes)
}
