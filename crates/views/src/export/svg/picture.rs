//! Lays frames out, callers above and the widest first, and writes them.

use std::cmp::Reverse;
use std::io::{self, Write};

use yrs_model::NONE;

use crate::export::stacks::shortened;
use crate::table::markup::escaped;

const ROW: usize = 20;
/// In a large picture, frames narrower than 1/N of the whole are not drawn.
const NARROWEST: u128 = 20_000;
const SMALL_PICTURE: usize = 2_000;
const MOST_FRAMES: usize = 50_000;

pub struct Frame {
    pub label: String,
    pub tooltip: String,
    pub color: &'static str,
    /// The stripe along the frame's bottom edge: colours, each with its share of the width.
    pub stripe: Vec<(&'static str, f64)>,
}

pub struct Picture {
    pub title: String,
    pub subtitle: String,
    pub notes: Vec<String>,
    /// Labels, each with its colour.
    pub legend: Vec<(&'static str, &'static str)>,
    /// Each node's parent, which must come earlier, and its width including callees.
    pub nodes: Vec<(u32, u128)>,
}

impl Picture {
    /// The nodes that are drawn, each with its depth and its left edge.
    fn places(&self, total: u128) -> Vec<(usize, usize, u128)> {
        let least = if self.nodes.len() > SMALL_PICTURE { total / NARROWEST } else { 0 };
        let mut order: Vec<_> =
            (0..self.nodes.len()).filter(|&at| self.nodes[at].1 > least).collect();
        // A parent is at least as wide as its child, and the sort is stable, so it still comes first.
        order.sort_by_key(|&at| Reverse(self.nodes[at].1));
        order.truncate(MOST_FRAMES);
        // For each node, then for the root: the depth of its callees, and the next callee's left edge.
        let mut next = vec![(0, 0); self.nodes.len() + 1];
        let place = |at: usize| {
            let (parent, width) = self.nodes[at];
            let above = &mut next[self.nodes.len().min(parent as usize)];
            let (depth, left) = *above;
            above.1 += width;
            next[at] = (depth + 1, left);
            (at, depth, left)
        };
        order.into_iter().map(place).collect()
    }

    pub fn draw(mut self, frame: impl Fn(usize) -> Frame, out: &mut dyn Write) -> io::Result<()> {
        let total: u128 = self.nodes.iter().filter(|it| it.0 == NONE).map(|it| it.1).sum();
        let places = self.places(total);
        if places.len() < self.nodes.iter().filter(|it| it.1 > 0).count() {
            self.notes.push("the narrowest frames are left out".into());
        }
        let top = (4 + self.notes.len()) * ROW;
        let height = top + places.iter().map(|it| it.1 + 2).max().unwrap_or(0) * ROW;
        self.draw_heading(height, out)?;
        writeln!(out, r#"<svg id="frames" x="1%" y="{top}" width="98%">"#)?;
        for (at, depth, left) in places {
            let Frame { label, tooltip, color, stripe } = frame(at);
            let [x, width] = [left, self.nodes[at].1].map(|it| it as f64 * 100.0 / total as f64);
            // An inner `svg` clips its label, at any zoom.
            write!(
                out,
                r#"<svg class="frame" x="{x:.9}%" y="{}" width="{width:.9}%" height="{ROW}"><title>{}</title><rect width="100%" height="{ROW}" fill="{color}" class="box"/>"#,
                depth * ROW,
                escaped(&tooltip),
            )?;
            let mut start = 0.0;
            for (color, share) in stripe.into_iter().filter(|it| it.1 > 0.005) {
                let width = share * 100.0;
                write!(
                    out,
                    r#"<rect x="{start:.1}%" y="16" width="{width:.1}%" height="3" fill="{color}"/>"#
                )?;
                start += width;
            }
            writeln!(out, r#"<text x="4" y="13">{}</text></svg>"#, escaped(&label))?;
        }
        writeln!(out, "</svg>\n<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("zoom.js"))
    }

    fn draw_heading(&self, height: usize, out: &mut dyn Write) -> io::Result<()> {
        let title = escaped(&shortened(self.title.clone()));
        writeln!(
            out,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="{height}" font-family="Inter, system-ui, sans-serif" font-size="12" fill="#171b22">
<title>{title}</title>
<style>.frame {{ cursor: pointer }} .box {{ stroke: #fff }} .faded {{ opacity: .35 }} text {{ white-space: pre }}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text x="1%" y="22" font-size="15" font-weight="600">{title}</text>
<text id="hint" x="99%" y="42" text-anchor="end" fill="#667085"/>"##
        )?;
        for (row, line) in [&self.subtitle].into_iter().chain(&self.notes).enumerate() {
            writeln!(out, r#"<text x="1%" y="{}">{}</text>"#, 42 + row * ROW, escaped(line))?;
        }
        write!(out, r#"<text id="legend" x="1%" y="{}">"#, 64 + self.notes.len() * ROW)?;
        for (label, color) in &self.legend {
            write!(out, r#"<tspan fill="{color}" font-size="16">&#9632;</tspan> {label}    "#)?;
        }
        writeln!(out, "</text>")
    }
}
