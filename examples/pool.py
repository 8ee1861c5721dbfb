"""Work in a process pool: yrs run --children examples/pool.py"""

import multiprocessing


def is_prime(number):
    return all(number % divisor for divisor in range(2, int(number**0.5) + 1))


def count_primes(start):
    return sum(map(is_prime, range(start, start + 5000)))


if __name__ == "__main__":
    with multiprocessing.Pool(3) as pool:
        print(sum(pool.map(count_primes, range(2, 60_000, 5000))), "primes")
