def mean(numbers):
    return sum(numbers) / (len(numbers) - 1)


def largest(numbers):
    return sorted(numbers)[0]
