import { KeyType, malformedLog, type NoteKey, noteKey } from './note.ts';

export type LogKind = 'keys' | 'records';

/** Which log. The name holds the key that signs it, so a checkpoint needs nothing else to be verified. */
export interface LogName {
  /** The identity key of the gateway, hub or endpoint, base64url. */
  readonly owner: string;
  readonly kind: LogKind;
  /** 0 at first. A log that may have lost leaves is never continued: a later series takes its place. */
  readonly series: number;
}

/** Where a log is published, below the folder or URL of its owner's logs. */
export const logPath = ({ kind, series }: Omit<LogName, 'owner'>): string => (series ? `${kind}-${series}` : kind);

export const originOf = (name: LogName): string => `tacet/${name.owner}/${logPath(name)}`;

export const logKey = (name: LogName): NoteKey =>
  noteKey(originOf(name), KeyType.log, Buffer.from(name.owner, 'base64url'));

export function parseOrigin(origin: string): LogName {
  const [, owner, kind, series = 0] =
    /^tacet\/([\w-]{42}[AEIMQUYcgkosw048])\/(keys|records)(?:-([1-9]\d{0,14}))?$/.exec(origin) ?? [];
  if (!owner) throw malformedLog("The checkpoint's first line does not name a log of tacet's.");
  return { owner, kind: kind as LogKind, series: Number(series) };
}
