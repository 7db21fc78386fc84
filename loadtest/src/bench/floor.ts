import { diffieHellman, generateKeyPairSync } from 'node:crypto';
import { ownCpu } from './proc.ts';
import { figure, median, type Row, row, type Target } from './rows.ts';

const ROUNDS = 7;
const OPERATIONS = 1000;

/** The CPU microseconds of one X25519 agreement between keys that are already loaded: the least that a cell can cost. */
export async function x25519Floor(): Promise<number> {
  const keys = {
    privateKey: generateKeyPairSync('x25519').privateKey,
    publicKey: generateKeyPairSync('x25519').publicKey,
  };
  const rounds: number[] = [];
  while (rounds.length < ROUNDS) {
    rounds.push(
      await ownCpu(() => {
        for (let done = 0; done < OPERATIONS; done++) diffieHellman(keys);
      }),
    );
  }
  return median(rounds) / OPERATIONS;
}

/** A cost as a multiple of the floor, which is taken again now: a shared machine's speed drifts within a run. */
export async function floorRow(
  id: string,
  measure: string,
  micros: number,
  { target, note = '' }: { target?: Target; note?: string },
): Promise<Row> {
  const floor = await x25519Floor();
  return row(id, measure, micros / floor, '× X25519', {
    ...(target && { target }),
    note: `${figure(micros)} µs against ${figure(floor)}${note && `, ${note}`}`,
  });
}
