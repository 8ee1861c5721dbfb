//! What the functions of well-known libraries mean. Each library has a file, and a line in [`LIBRARIES`].

mod aiohttp;
mod aiosqlite;
mod anyio;
mod asgiref;
mod asyncio;
mod asyncpg;
mod billiard;
mod celery;
mod concurrent;
mod django;
mod drivers;
mod entry;
mod flask;
mod gevent;
mod gunicorn;
mod http;
mod httpcore;
mod jinja2;
mod multiprocessing;
mod posix;
mod psycopg;
mod psycopg2;
mod psycopg_pool;
mod pymysql;
mod queue;
mod redis;
mod rq;
mod selectors;
mod socket;
mod sqlalchemy;
mod sqlite3;
mod starlette;
mod subprocess;
mod threading;
mod trio;
mod twisted;
mod urllib3;
mod uvloop;
mod waitress;
mod werkzeug;

pub use drivers::{DriverCall, Lookups, Protocol};
pub use entry::{End, IdleState, Library, MethodTrigger, RequestKind, Role, Trigger};
use wildmatch::WildMatch;

use crate::{Function, Text};

pub const LIBRARIES: &[Library] = &[
    aiohttp::LIBRARY,
    aiosqlite::LIBRARY,
    anyio::LIBRARY,
    asgiref::LIBRARY,
    asyncio::LIBRARY,
    asyncpg::LIBRARY,
    billiard::LIBRARY,
    celery::LIBRARY,
    concurrent::LIBRARY,
    django::LIBRARY,
    flask::LIBRARY,
    gevent::LIBRARY,
    gunicorn::LIBRARY,
    http::LIBRARY,
    httpcore::LIBRARY,
    jinja2::LIBRARY,
    multiprocessing::LIBRARY,
    posix::LIBRARY,
    psycopg::LIBRARY,
    psycopg2::LIBRARY,
    psycopg_pool::LIBRARY,
    pymysql::LIBRARY,
    queue::LIBRARY,
    redis::LIBRARY,
    rq::LIBRARY,
    selectors::LIBRARY,
    socket::LIBRARY,
    sqlalchemy::LIBRARY,
    sqlite3::LIBRARY,
    starlette::LIBRARY,
    subprocess::LIBRARY,
    threading::LIBRARY,
    trio::LIBRARY,
    twisted::LIBRARY,
    urllib3::LIBRARY,
    uvloop::LIBRARY,
    waitress::LIBRARY,
    werkzeug::LIBRARY,
];

/// In any library, a function of such a name waits for work to arrive.
const SERVING: [&str; 4] = ["serve_forever", "main_loop", "mainloop", "accept"];

impl Library {
    pub fn of_module(module: &Text) -> Option<&'static Self> {
        let package = module.as_bytes().split(|&byte| byte == b'.').next()?;
        LIBRARIES.iter().find(|it| it.package.as_bytes() == package)
    }
}

/// How a call changes the idle state that its caller had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdleEffect {
    /// The user's own code is always working.
    UserCode,
    /// Any other library's code is working, unless a server's loop has called it.
    Library,
    Keeps,
    Starts(IdleState),
}

impl Function {
    fn library(&self) -> Option<&'static Library> {
        match &self.module {
            _ if !self.is_python() => None,
            // The functions of a stack trace have a file, but no module.
            module if module.is_empty() && self.is_library() => {
                Library::of_module(&self.package().as_str().into())
            }
            module => Library::of_module(module),
        }
    }

    fn is_among(&self, names: &[&str]) -> bool {
        let fits = |glob: &str, text: &Text| match glob.contains('*') {
            true => WildMatch::new(glob).matches(&text.to_unicode()),
            false => glob.as_bytes() == text.as_bytes(),
        };
        names.iter().any(|name| match name.split_once(':') {
            Some((module, qualname)) => {
                fits(module, &self.module) && fits(qualname, &self.qualname)
            }
            None => fits(name, &self.qualname),
        })
    }

    fn look_up<T: Copy>(&self, lists: &[(T, entry::Names)]) -> Option<T> {
        lists.iter().find(|(_, names)| self.is_among(names)).map(|(meaning, _)| *meaning)
    }

    pub fn role(&self) -> Role {
        let library = self.library().filter(|it| !it.roles.is_empty());
        library.map_or(Role::None, |it| self.look_up(it.roles).unwrap_or(Role::Internal))
    }

    pub fn trigger(&self) -> Option<Trigger> {
        self.look_up(Library::of_module(&self.module)?.triggers)
    }

    pub fn is_lock_wait(&self) -> bool {
        self.library().is_some_and(|it| self.is_among(it.lock_waits))
    }

    pub fn is_lock_release(&self) -> bool {
        self.library().is_some_and(|it| self.is_among(it.lock_releases))
    }

    pub fn renders_template(&self) -> bool {
        self.library().is_some_and(|it| self.is_among(it.renders_templates))
    }

    pub fn runs_lifespan(&self) -> bool {
        self.library().is_some_and(|it| self.is_among(it.runs_lifespan))
    }

    pub fn prepares_greenlet(&self) -> bool {
        self.library().is_some_and(|it| self.is_among(it.prepares_greenlets))
    }

    pub fn idle_effect(&self) -> IdleEffect {
        if !self.is_python() {
            return IdleEffect::Keeps;
        } else if !self.is_library() {
            return IdleEffect::UserCode;
        } else if SERVING.contains(&&*self.qualname.after_last(".").to_unicode()) {
            return IdleEffect::Starts(IdleState::Serving);
        }
        let library = self.library().unwrap_or(&Library::EMPTY);
        IdleEffect::Starts(match (self.look_up(library.idle_states), self.role()) {
            (Some(state), _) => state,
            _ if self.is_lock_wait() => IdleState::Acquiring,
            (_, Role::Loop) => IdleState::Serving,
            (_, Role::Runner) => IdleState::Working,
            (_, Role::Join) => IdleState::Joining,
            (_, Role::Signal | Role::Receive) => IdleState::Expecting,
            (_, Role::Internal) => return IdleEffect::Keeps,
            _ if library.keeps_idle_state => return IdleEffect::Keeps,
            (_, Role::None | Role::Timer | Role::Outside) => return IdleEffect::Library,
        })
    }
}
