import type { ClientCallOptions } from '@tacet/shared/call';
import type { Directory } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import type { LinkOptions, LinkStatus } from './link.ts';

export type EngineOptions = Omit<LinkOptions, 'onWarning'>;

/** What has come of a call since the last read. After `done` the handle is gone. */
export interface Progress {
  readonly bytes: Uint8Array;
  readonly done: boolean;
  readonly error?: { readonly code: string; readonly message: string } | undefined;
}

/** The part of a link that keeps time. All of it can be called across threads. */
export interface Engine {
  start(options: EngineOptions): Promise<{ profile: 'cover' | 'interactive'; directory: Directory }>;
  /** `handle` is the caller's name for the call. */
  open(handle: number, call: Omit<ClientCallOptions, 'id'>): Promise<void>;
  /** Waits until there is something. */
  read(handle: number): Promise<Progress>;
  abort(handle: number): Promise<void>;
  status(): Promise<LinkStatus>;
  close(): Promise<void>;
  destroy(): Promise<void>;
}

export interface EngineEvents {
  directory(directory: Directory): void;
  warning(message: string): void;
  stopped(): void;
}

export const linkClosed = (): TacetError =>
  new TacetError('LINK_CLOSED', 'The connection to the gateway has been closed.');
