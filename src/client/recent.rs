//! The last seconds of a watch.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use yrs_model::Profile;
use yrs_model::error::Result;

/// A window is dropped once the later ones come to nearly this.
const SPAN: Duration = Duration::from_millis(4500);

#[derive(Default)]
pub struct Recent(VecDeque<(Profile, Duration)>);

impl Recent {
    pub fn add(&mut self, window: (Profile, Duration)) {
        if !window.1.is_zero() {
            self.0.push_back(window);
        }
        while self.0.iter().skip(1).map(|it| it.1).sum::<Duration>() >= SPAN {
            self.0.pop_front();
        }
    }

    pub fn sum(&self) -> Result<(Arc<Profile>, Duration)> {
        let profile = Profile::merge(self.0.iter().map(|it| it.0.clone()))?;
        Ok((profile.into(), self.0.iter().map(|it| it.1).sum()))
    }
}
