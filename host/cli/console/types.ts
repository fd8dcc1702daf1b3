// What the admin API answers with. docs/admin-api.md explains the fields.

export interface Status {
  flow: string;
  version: string;
  time: string;
  uptime_seconds: number;
  stage: string;
  delivery: string;
  storage_fault: string | null;
  failure_store: Amount;
  reload_fault: string | null;
  nodes: FlowNode[];
  edges: Edge[];
  lanes: Lane[];
}

export interface Amount {
  records: number;
  bytes: number;
}

export interface FlowNode {
  name: string;
  role: "source" | "processor" | "sink" | "failure-store";
  kind: string;
  plugin: { version: string; digest: string } | null;
  sensitive: boolean;
  condition: { state: string; text: string; until: string | null };
  queue: Amount & {
    penalized: number;
    held_back: number;
    fill: number;
    oldest_seconds: number | null;
    durable: boolean;
    stored: number;
  };
  received: Amount;
  sent: Record<string, Amount>;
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
  read: number;
  written: number;
  failed: number;
  p50: number | null;
  p99: number | null;
  lag: number | null;
}

export interface Shown {
  origin: string | null;
  size: number;
  hidden: boolean;
  content?: string | null;
  truncated?: boolean;
  key?: string | null;
  headers?: [string, string | null][];
  timestamp?: number | null;
  attributes?: Record<string, string>;
}

export interface Tapped extends Shown {
  time: string;
  relationship: string;
}

export interface NodeDetail {
  queued: { arrived: string; attempts: number; penalized_until: string | null; record: Shown }[];
  errors: Incident[];
  reloads: { time: string; change: string | null; error: string | null }[];
}

export interface Incident {
  time: string;
  times: number;
  kind: string;
  message: string;
  origin: string | null;
  outcome: string;
  attempts: number | null;
}

export interface Failure {
  id: number;
  time: string;
  node: string;
  kind: string | null;
  message: string | null;
  attempts: number | null;
  record: Shown;
}

export interface Failures {
  counts: { node: string; kind: string; records: number }[];
  failures: Failure[];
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
  children?: number;
  parents?: number;
  error?: { kind: string; message: string };
  attempts?: number;
  penalty_ms?: number;
  end?: string;
}

export interface Trace {
  events: TraceEvent[];
  total: number;
}
