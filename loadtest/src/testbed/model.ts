import type { TapEvent } from '../tap/index.ts';

/** A request or a reply. */
export interface Message {
  /** For a request, the wait after the calls before it. For a reply, after the one before it or the request's arrival. */
  readonly afterMs: number;
  /** Content alone, in bytes. */
  readonly size: number;
  /** So many bytes of the content are random and the rest is one letter, so that it compresses as a recorded one did. */
  readonly noise?: number;
  /** The testbed fills these in: the bytes of JSON around the content, and the share of both that compression leaves. */
  readonly envelope?: number;
  readonly shrinksTo?: number;
}

/** One request and its replies. */
export interface Call extends Message {
  /** The positions of the earlier calls that must end first. By default, the one before it. */
  readonly waitsFor?: readonly number[];
  /** The agent that is called. */
  readonly peer: string;
  /** Set on a registry query: what is asked for. */
  readonly capability?: string;
  /** Its replies add to one artifact, as a model's tokens do. */
  readonly appends?: boolean;
  readonly replies: readonly Message[];
}

export type Content = 'prose' | 'random';

/** One piece of work by one client. */
export interface Workflow {
  readonly id: string;
  /** The class that observers try to tell. */
  readonly label: string;
  /** Workflows that share a client, or a run, are never split between training and testing. */
  readonly client: string;
  readonly run?: string;
  /** Of a generated one: the seed that it came from. */
  readonly seed?: number;
  /** What its messages hold. By default `random`, which compresses least. */
  readonly content?: Content;
  /** Its client has `bulk: runs`. */
  readonly bulk?: boolean;
  readonly calls: readonly Call[];
}

/** Some bytes crossing the observed link. */
export interface TraceEvent extends TapEvent {
  /** Where the connection leads, if that differs from one connection to another. */
  readonly endpoint?: string;
}

/** What became of one workflow on the wire. All times are milliseconds on one clock. */
export interface Trace {
  /** In order of time: all that an observer of the link gets. */
  readonly events: readonly TraceEvent[];
  /** When the work began and ended. They set the price, and no observer is told them. */
  readonly workStart: number;
  readonly workEnd: number;
}

/** Turns traffic into numbers, from which the testbed's forest tries to tell the class. */
export interface Observer {
  readonly name: string;
  /** Times count from the first event. A feature that is left out counts as 0. */
  features(events: readonly TraceEvent[]): Features;
}

export type Features = Readonly<Record<string, number>>;

export interface ShaperContext {
  /** Uniform in [0, 1), and fixed by `--seed`. */
  readonly random: () => number;
  readonly rttMs: number;
  readonly loss: number;
  /** What one of tacet's own profiles makes of a workflow, for a shaper that builds on it. */
  simulate(profile: ProfileName, workflow: Workflow): Trace;
}

/** A defence, in virtual time. It is also given workflows with no calls, for the game of idle or busy. */
export interface Shaper {
  readonly name: string;
  shape(workflow: Workflow, context: ShaperContext): Trace;
}

export const PROFILE_NAMES = ['direct', 'bare', 'interactive', 'cover'] as const;
export type ProfileName = (typeof PROFILE_NAMES)[number];

/** A call as the gateway's side sees it. */
export interface SeenCall {
  /** Whatever came with it that might be an identifier: its connection, its headers, its ids. */
  readonly marks: readonly string[];
  readonly at: number;
  readonly endAt: number;
  readonly peer: string;
  readonly capability?: string;
  readonly size: number;
}

/** One workflow from every vantage point. */
export interface Recording extends Trace {
  readonly workflow: Workflow;
  /** The client's messages as the relay reads them, inside TLS. */
  readonly relay?: readonly TraceEvent[];
  readonly calls?: readonly SeenCall[];
  /** In a live run: its lane had a thread of its own, as in a deployment. */
  readonly ownThread?: boolean;
}

/** The recordings of one profile or shaper. */
export interface Sample {
  readonly busy: Recording[];
  /** Clients that had nothing to say. */
  readonly idle: Recording[];
  /** Clients whose relay dropped, delayed and replayed cells. */
  readonly meddled: Recording[];
}

export const GROUPS = ['busy', 'idle', 'meddled'] as const satisfies (keyof Sample)[];

export interface Network {
  readonly rttMs: number;
  /** The chance that a TCP segment is lost between client and relay. */
  readonly loss: number;
}

/** How long cover runs before the work starts. */
export const LEAD_IN_MS = 2000;

/** A2A has no call without an answer, so one that has none in its trace gets an empty one. */
export function answersTo({ replies }: Call): Call['replies'] {
  return replies.length > 0 ? replies : [{ afterMs: 0, size: 0 }];
}

export function awaitedBy({ waitsFor }: Call, index: number): readonly number[] {
  return waitsFor ?? (index > 0 ? [index - 1] : []);
}

/** What a hostile relay does: each is the share of cells so treated. */
export const MEDDLING = { drop: 0.04, delay: 0.04, replay: 0.04, delayMs: 300 } as const;
