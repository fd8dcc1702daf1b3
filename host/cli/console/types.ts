// What the admin API answers with. docs/admin-api.md explains the fields.

export interface Status {
  flow: string;
  version: string;
  time: string;
  started: string;
  uptime_seconds: number;
  stage: string;
  delivery: string;
  storage_fault: string | null;
  failure_store: Amount;
  compiling: { plugin: string; bytes: number; seconds: number }[];
  refused: Refused[];
  nodes: FlowNode[];
  edges: Edge[];
  lanes: Lane[];
}

export interface Refused {
  nodes: string[];
  text: string;
  error: string;
  place: string | null;
  help: string | null;
}

export interface Amount {
  records: number;
  bytes: number;
}

export interface FlowNode {
  name: string;
  role: "source" | "table" | "processor" | "sink" | "failure-store";
  kind: string;
  plugin: { version: string; digest: string } | null;
  table: { rows: number; loaded: boolean; loading_rows: number | null; failed: number } | null;
  reads_tables: string[];
  sensitive: boolean;
  condition: { state: string; text: string; until: string | null };
  failing: { text: string; passed: number } | null;
  outdated: boolean;
  probation_until: string | null;
  rolled_back: { text: string; since: string } | null;
  in_diff: boolean;
  queue: Amount & {
    penalized: number;
    held_back: number;
    fill: number;
    oldest_seconds: number | null;
    durable: boolean;
    stored: number;
  };
  mark: { millis: number | null; time: string | null; waits_for: string | null } | null;
  crossing: {
    lanes: number;
    lag: number | null;
    unfinished: number;
    oldest_seconds: number | null;
  } | null;
  held_by: { lane: string; node: string; origin: string | null; flowfile: string } | null;
  received: Amount;
  sent: Record<string, Amount & { dropped: number }>;
  removed: number;
  dropped: number;
  failed_ticks: number;
  dead_letters: number;
  sessions: number;
  busy_seconds: number;
  rollbacks: number;
  traps: number;
  penalties: number;
  memory_bytes: number;
  counters: Record<string, number>;
}

export interface Edge {
  from: string;
  relationship: string;
  to: string;
}

export interface Lane {
  name: string;
  node: string;
  entry: string;
  unfinished: number;
  oldest_seconds: number | null;
  lag: number | null;
}

export interface Point {
  at: number;
  time: string;
  read: number;
  written: number;
  dropped: number;
  failed: number;
  p50: number | null;
  p99: number | null;
  lag: number | null;
}

export interface Shown {
  origin: string | null;
  flowfile: string;
  size: number;
  hidden: boolean;
  content?: string | null;
  content_hex?: string;
  truncated?: boolean;
  key?: string | null;
  key_hex?: string;
  headers?: [string, string | null][];
  timestamp?: number | null;
  attributes?: Record<string, string>;
}

export interface Tapped extends Shown {
  time: string;
  relationship: string;
}

export interface NodeDetail {
  queued: { id: string; attempts: number; penalized_until: string | null; record: Shown }[];
  errors: Incident[];
  reloads: { time: string; change: string | null; error: string | null; help: string | null }[];
  diff: Diff | null;
}

export interface Diff {
  candidate: { name: string; version: string; digest: string };
  with: string[];
  compared: number;
  same: number;
  different: number;
  failed: number;
  skipped: number;
  cpu_ratio: number | null;
  differences: {
    relationship: string;
    candidate_relationship: string | null;
    path: string;
    records: number;
    example: DiffExample | null;
  }[];
  failures: { kind: string; message: string; records: number; example: DiffExample | null }[];
  notes: string[];
}

export interface DiffExample {
  origin: string | null;
  input: string;
  running: string | null;
  candidate: string | null;
}

export interface Incident {
  time: string;
  times: number;
  kind: string;
  message: string;
  gist: string;
  origin: string | null;
  flowfile: string | null;
  outcome: string;
  attempts: number | null;
}

export interface Failure {
  id: number;
  time: string;
  node: string;
  kind: string | null;
  message: string | null;
  gist: string;
  attempts: number | null;
  unreadable: boolean;
  record: Shown;
}

export interface Failures {
  counts: { node: string; kind: string; records: number }[];
  failures: Failure[];
}

export interface Causes {
  records: number;
  unreadable: number;
  causes: { cause: string; node: string; kind: string; message: string; records: number }[];
  selection: object;
}

export interface TraceEvent {
  event: number;
  after?: number;
  time?: string;
  node: string;
  types: string[];
  plugin?: string;
  uri?: string;
  relationship?: string;
  piece?: number;
  children?: number;
  parents?: number;
  error?: { kind: string; message: string; gist: string };
  attempts?: number;
  penalty_ms?: number;
  end?: string;
  flowfile?: string;
  alike?: number;
  retries_before?: number;
  endings?: number[];
}

export interface Ending {
  end: string;
  failed_in?: string;
  records: number;
  pieces: number;
  text: string;
}

export interface Trace {
  endings: Ending[];
  outline: TraceEvent[];
  partial: boolean;
  merged_from: { origin: string | null; flowfile: string }[];
  merged_from_total: number;
  failures: Failure[];
  failure_ids: number[];
  total: number;
}
