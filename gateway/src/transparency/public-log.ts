import { metrics } from '@opentelemetry/api';
import type { Logger } from '@tacet/runtime/log';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { formatKey, type LogKind, logKey, originOf, quorumOf } from '@tacet/shared/tlog';
import { lastRecovery } from '../state/recovery.ts';
import { Chore } from './chore.ts';
import { writeTiles } from './files.ts';
import { type LogConfig, type Witness, witnessesOf } from './settings.ts';
import { type LogOwner, readLog, Snapshot, witnessId } from './stored.ts';
import { submit, type WitnessAnswer } from './witness.ts';

export interface LogParts extends LogOwner {
  readonly config: LogConfig;
  readonly logger: Logger;
}

export interface LogUser<State> {
  readonly kind: LogKind;
  firstSeries(): number;
  /** The state of an empty series, given that of the series before it. */
  begin(earlier?: State): State;
  /** There is a new cosignature, or a new series. */
  changed?(): void;
}

/** A stored log with its witnesses and its folder. Each of those is served apart, so one that is down holds up nothing. */
export class PublicLog<State> {
  readonly witnesses: readonly Witness[];
  readonly #parts: LogParts;
  readonly #user: LogUser<State>;
  readonly #cosigning: readonly Chore[];
  readonly #files: Chore | undefined;
  /** For each witness that has cosigned another history, of which series. */
  readonly #disowned = new Map<Witness, number>();

  constructor(parts: LogParts, user: LogUser<State>) {
    const { config, logger } = parts;
    this.#parts = parts;
    this.#user = user;
    this.witnesses = witnessesOf(config);
    const failures = metrics.getMeter('tacet').createCounter('tacet_log_failures', {
      description: 'Failed attempts to have a transparency log cosigned or written to its folder, by log and target.',
    });
    const chore = (target: string, work: (signal: AbortSignal) => Promise<void>): Chore =>
      new Chore(
        (signal) =>
          work(signal).catch((error: unknown) => {
            failures.add(1, { log: user.kind, target });
            throw error;
          }),
        (error) => logger.warn({ log: user.kind, target }, `${messageOf(error)} Trying again.`),
      );
    this.#cosigning = this.witnesses.map((witness) =>
      chore(witness.key.name, (signal) => this.#cosign(witness, signal)),
    );
    const { logDir } = config;
    this.#files = logDir ? chore('logDir', async () => writeTiles(await this.read(), logDir)) : undefined;
  }

  async read(): Promise<Snapshot<State>> {
    const { kind, firstSeries, begin } = this.#user;
    const found = await readLog<State>(this.#parts, kind);
    if (found) return found;
    const recovery = await lastRecovery(this.#parts.store);
    return Snapshot.create(this.#parts, kind, { series: firstSeries(), recovery, state: begin() });
  }

  /**
   * The head to add to. A store that has gone back in time may lack leaves that were signed, and adding others would
   * fork the log. So it goes on only if its witnesses know of no such leaf. Rejects while they cannot say.
   */
  async writable(signal: AbortSignal): Promise<Snapshot<State>> {
    for (;;) {
      const log = await this.read();
      const recovery = await lastRecovery(this.#parts.store);
      if (log.head.recovery === recovery) return log;
      const asked = await Promise.allSettled(this.witnesses.map((witness) => submit(log, witness, 0, signal)));
      const verdicts = asked.flatMap((each) => (each.status === 'fulfilled' ? each.value.verdict : []));
      const count = (verdict: WitnessAnswer['verdict']): number => verdicts.filter((each) => each === verdict).length;
      const lost = count('ahead') + count('inconsistent') > 0;
      if (!lost && count('cosigned') >= quorumOf(this.witnesses)) await log.change({ recovery });
      else if (lost || verdicts.length === asked.length)
        await this.restart(log, 'The store was restored or lost writes');
      else throw new TacetError('PEER_UNREACHABLE', 'After a restore the log waits for its witnesses to answer.');
    }
  }

  /** Does nothing if the log has changed since this head. */
  async restart(log: Snapshot<State>, why: string): Promise<void> {
    const next = await log.restart(await lastRecovery(this.#parts.store), this.#user.begin(log.head.state));
    if (!next) return;
    const addresses = log.name.kind === 'keys' ? ', and hand out the new addresses' : '';
    const advice = this.witnesses.length > 0 ? ` Have each witness add the new log${addresses}.` : '';
    this.#parts.logger.warn(
      { ended: originOf(log.name), size: log.size, begun: formatKey(logKey(next.name)) },
      `${why}, so the log of ${log.name.kind} could fork. It has ended, and a new one has begun.${advice}`,
    );
    this.#user.changed?.();
  }

  /** Sends the latest head out. Resolves when each witness has had one try. */
  async spread(): Promise<void> {
    await Promise.all([this.#files?.run(), ...this.#cosigning.map((chore) => chore.run())]);
  }

  async close(): Promise<void> {
    await Promise.all([...this.#cosigning, this.#files].map((chore) => chore?.close()));
  }

  async #cosign(witness: Witness, signal: AbortSignal): Promise<void> {
    const log = await this.read();
    const old = (await log.cosignatures())[witnessId(witness.key)]?.size ?? 0;
    if (old < log.size) {
      const answer = await submit(log, witness, old, signal);
      if (answer.verdict !== 'cosigned') return this.#refused(witness, log, answer);
      this.#disowned.delete(witness);
      await log.keepCosignature(witness.key, answer.line);
    }
    void this.#files?.run();
    this.#user.changed?.();
  }

  async #refused(witness: Witness, asked: Snapshot<State>, answer: WitnessAnswer): Promise<never> {
    const who = `The witness ${witness.key.name}`;
    if (answer.verdict === 'stranger') {
      throw new TacetError(
        'PEER_REFUSED',
        `${who} does not know this log. Have it add ${formatKey(logKey(asked.name))}.`,
      );
    }
    const log = await this.read();
    const { series } = log.name;
    if (series !== asked.name.series || (answer.verdict === 'ahead' && answer.size <= log.size)) {
      throw new TacetError('PEER_REFUSED', `${who} has had a later checkpoint from another node.`);
    }
    // A loss that nothing else could show, such as a snapshot of the whole disk. One witness's word does not end a log.
    this.#disowned.set(witness, series);
    if ([...this.#disowned.values()].filter((each) => each === series).length >= quorumOf(this.witnesses)) {
      await this.restart(log, 'The witnesses have cosigned leaves that the store lacks');
    }
    throw new TacetError('LOG_FORKED', `${who} has cosigned another history of ${originOf(asked.name)}.`);
  }
}
