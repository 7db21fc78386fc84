import type { Fields } from '@tacet/shared/bhttp';
import type { Operation } from '@tacet/shared/call';
import type { Directory } from '@tacet/shared/directory';

export interface LinkOptions {
  /** Relay URLs that lead to one gateway, best first. */
  readonly relays: readonly string[];
  /** The gateway's Ed25519 public key, base64url, as in an address. */
  readonly gatewayKey: string;
  /** `auto` is `interactive` unless the directory requires `cover`. */
  readonly profile: 'cover' | 'interactive' | 'auto';
  /** Under `cover`: cells per tick. */
  readonly rate?: number;
  /** Under `cover`: a fixed lifetime, rounded up to whole epochs. */
  readonly stayForMs?: number;
  /** Under `cover`: 60 s unless set. */
  readonly epochMs?: number;
  /** Under `interactive`: false keeps to cells, for a relay that cannot pass chunked messages on. */
  readonly runs?: boolean;
  /** A URL or file that supplies the directory in place of the relay. */
  readonly directory?: string;
  /** A folder in which the directory is remembered, so that contradictions show across restarts. */
  readonly data?: string;
  /** PEM certificates to trust for the relay, in place of the system's. */
  readonly ca?: string;
  readonly insecureHttp?: boolean;
  readonly onWarning?: (message: string) => void;
}

export interface CallRequest {
  /** Empty for operations on the gateway itself. */
  readonly agent: string;
  readonly operation: Operation;
  /** Goes in the first frame: a token, or the secret that stands in for one. */
  readonly credential?: Uint8Array;
  readonly method: 'GET' | 'POST';
  readonly path: string;
  readonly headers?: Fields;
  readonly body?: Uint8Array;
  /** How the reply is fetched. A `mailbox` is polled rarely; a `tunnel` is refused under `cover`. */
  readonly expect?: 'reply' | 'stream' | 'mailbox' | 'tunnel';
  /** For a draw that someone is waiting for: under `cover` it may also take lane cells that no call wants. */
  readonly urgent?: boolean;
  readonly signal?: AbortSignal;
}

export interface CallReply {
  readonly status: number;
  readonly headers: Fields;
  /** Throws if the call breaks. Leaving it early aborts the call. */
  readonly body: AsyncIterable<Uint8Array>;
}

export interface LinkStatus {
  readonly profile: 'cover' | 'interactive';
  readonly relay: string;
  readonly startedAt: number;
  readonly cellsSent: number;
  readonly cellsLost: number;
  readonly openCalls: number;
}

/** One client's paced connection to one gateway, shared by all of that gateway's agents. Faults are `TacetError`s. */
export interface Link {
  readonly profile: 'cover' | 'interactive';
  /** The latest verified directory. */
  readonly directory: Directory;
  /** Calls `listener` after each change of the directory, until the returned function is called. */
  onDirectory(listener: (directory: Directory) => void): () => void;
  call(request: CallRequest): Promise<CallReply>;
  status(): Promise<LinkStatus>;
  /** Fails the open calls now. Under `cover` it resolves when the current epoch is over. */
  close(): Promise<void>;
  /** Stops at once, which under `cover` shows an observer when the work ended. */
  destroy(): Promise<void>;
  /** Resolves when the link has stopped, for whatever reason. */
  readonly closed: Promise<void>;
}
