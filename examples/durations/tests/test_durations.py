import unittest

from src.durations import seconds


class Seconds(unittest.TestCase):
    def test_hours(self):
        self.assertEqual(seconds("2h"), 7200)

    def test_several_units(self):
        self.assertEqual(seconds("1m30s"), 90)
