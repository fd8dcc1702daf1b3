//! Flowfiles, sessions, queues, scheduling and tickets, free of I/O.
